import json
import re
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[2]
CMAKE = (ROOT / "CMakeLists.txt").read_text("utf-8")
SETTINGS = dict(re.findall(r'set\(EXTENSION_(\w+) "([^"]*)"\)', CMAKE))


def test_catalog_entry_matches_cmake_project():
    (name,) = re.findall(r"^project\((\w+)\)", CMAKE, re.MULTILINE)
    entry = json.loads((ROOT / "Resources" / f"{name}.json").read_bytes())
    assert entry["build_dependencies"] == SETTINGS["DEPENDS"].split()
    assert entry["scm_url"] == SETTINGS["HOMEPAGE"] + ".git"
    assert entry["scm_url"].split("/")[-1].startswith("Slicer")


def test_icon_and_screenshot_urls_match_repository_files():
    urls = f"{SETTINGS['ICONURL']} {SETTINGS['SCREENSHOTURLS']}".split()
    icon, *screenshots = (ROOT / url.split("/main/")[-1] for url in urls)
    with Image.open(icon) as picture:
        assert picture.size == (128, 128)
    assert [path for path in screenshots if not path.is_file()] == []
