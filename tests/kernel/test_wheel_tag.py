import runpy

import pytest
from harness import ROOT
from packaging.tags import mac_platforms

pytest.importorskip("hatchling")


@pytest.mark.parametrize(
    ("platform", "tag"),
    [
        ("macosx-10.13-universal2", "macosx_10_13_universal2"),
        ("macosx-14.5-arm64", "macosx_14_0_arm64"),
        ("macosx-15-arm64", "macosx_15_0_arm64"),
        ("macosx-26.1-arm64", "macosx_26_0_arm64"),
    ],
)
def test_a_mac_installs_the_wheel_that_it_has_built(platform, tag, monkeypatch):
    platform_tag = runpy.run_path(str(ROOT / "hatch_build.py"))["platform_tag"]
    monkeypatch.setattr("sysconfig.get_platform", lambda: platform)
    assert platform_tag() == tag
    assert tag in mac_platforms((26, 1), "arm64")
