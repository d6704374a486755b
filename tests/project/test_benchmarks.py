"""The speed benchmark's small parts still run. Nothing here depends on how fast."""

import speed


def test_the_small_parts_of_the_speed_benchmark_run(tmp_path):
    figures = speed.small(tmp_path / "beats.pt", rounds=1) | speed.waiting(tmp_path / "beats.pt", rounds=1)
    assert figures["small_step_speedup"] > 0 and 0 <= figures["small_data_wait_share"] < 1
