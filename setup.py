"""Packaging. The wheel carries hparams/ and recipes/ inside the package."""

from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
DATASETS = ["dcase2024", "dcase2024_public", "demo", "esc10"]
SHIPPED = ["hparams", "hparams/systems", "hparams/studies", *(f"recipes/{name}" for name in DATASETS)]
SHIPPED_PACKAGES = {"mtda_sb." + folder.replace("/", "."): folder for folder in SHIPPED}
DETECTION = [line.partition("#")[0].strip() for line in (HERE / "requirements-detect.txt").read_text().splitlines()]
EXTRAS = {
    "onnx": ["onnx>=1.17,<2", "onnxscript>=0.7.2,<1"],
    "whisper": ["transformers>=5,<6"],
    "energy": ["codecarbon>=3,<4"],
}
TOOLS = [
    "build",
    "hypothesis",
    "mypy",
    "playwright",
    "pytest",
    "pytest-xdist",
    "ruff",
    "types-psutil",
    "types-PyYAML",
    "types-requests",
]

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
        "setuptools>=70.1,<82",  # sed_scores_eval imports pkg_resources
        "huggingface_hub>=1.3",
        "jinja2>=3.1,<4",
        "matplotlib>=3.8.4,<4",
        "pillow>=10",
        "psutil>=6,<8",
        "requests>=2.32.2,<3",
        "safetensors>=0.4.3,<1",
        "scipy>=1.15.3,<2",
        "tensorboard>=2.18,<3",
        "urllib3>=2.0.2,<3",  # older ones take a transfer that breaks off for a whole one
        *filter(None, DETECTION),
    ],
    extras_require={**EXTRAS, "test": sum(EXTRAS.values(), TOOLS)},
    entry_points={"console_scripts": ["mtda-sb = mtda_sb.cli.main:main"]},
)
