"""Packaging. The wheel carries hparams/ and recipes/ inside the package."""

from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
SHIPPED = ["hparams", "hparams/systems", "hparams/studies", "recipes/dcase2024", "recipes/demo", "recipes/esc10"]
SHIPPED_PACKAGES = {"mtda_sb." + folder.replace("/", "."): folder for folder in SHIPPED}
EXTRAS = {
    "onnx": ["onnx>=1.17,<2", "onnxruntime>=1.20,<2", "onnxscript>=0.5,<1"],
    "whisper": ["transformers>=5,<6"],
    "energy": ["codecarbon>=3,<4"],
}
TOOLS = ["build", "hypothesis", "mypy", "playwright", "pytest", "pytest-xdist", "ruff", "types-PyYAML"]

setup(
    name="mtda-sb",
    version="0.2.0.dev0",
    description="Sound event detection for SpeechBrain: MTDA-HSED on hard, soft, weak and missing labels",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["mtda_sb", "mtda_sb.*"]) + list(SHIPPED_PACKAGES),
    package_dir=SHIPPED_PACKAGES,
    package_data={"": ["*.yaml", "*.md", "*.txt", "*.html", "*.js", "py.typed"]},
    install_requires=[
        "speechbrain>=1.1.2,<1.2",
        "torch>=2.9,<2.15",
        "torchaudio>=2.9,<2.12",
        "hyperpyyaml>=1.2.3,<2",
        "sed_scores_eval==0.0.4",
        "pandas>=2,<3",  # sed_scores_eval cannot read pandas 3's read-only arrays
        "setuptools<82",  # sed_scores_eval imports pkg_resources
        "av>=18,<19",
        "beautifulsoup4>=4.13,<5",  # for UnicodeDammit
        "filelock>=3.13",
        "huggingface_hub>=0.30",
        "jinja2>=3.1,<4",
        "matplotlib>=3.8,<4",
        "numpy>=2,<3",
        "openpyxl>=3.1,<4",
        "pillow>=10",
        "pooch>=1.8,<2",
        "praatio>=6.2,<7",
        "pyyaml>=6,<7",
        "safetensors>=0.4,<1",
        "scipy>=1.13,<2",
        "soundfile>=0.13,<1",
        "soxr>=0.5,<2",
        "tensorboard>=2.16,<3",
        "tqdm>=4.66,<5",
    ],
    extras_require={**EXTRAS, "test": sum(EXTRAS.values(), TOOLS)},
    entry_points={"console_scripts": ["mtda-sb = mtda_sb.cli.main:main"]},
)
