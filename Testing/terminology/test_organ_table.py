from itertools import combinations
from math import dist

import pytest

from bayesqa.terminology.matching import MatchCandidate, match_structures
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.parser import parse_name
from bayesqa.terminology.structures import create_structure

PAIRED_ORGANS = ("parotid", "submandibular", "eye", "lens", "optic_nerve", "lacrimal", "cochlea")
HEAD_NECK_NAMES = ["brainstem", "mandible", "brain", "spinal_cord", "spinal_canal"] + [
    f"{organ}_{side}" for organ in PAIRED_ORGANS for side in ("left", "right")
]
HEAD_NECK_STRUCTURES = [create_structure(name, label) for label, name in enumerate(HEAD_NECK_NAMES, 1)]


def test_every_spelling_parses_to_its_own_organ():
    for key, organ in ORGANS.items():
        suffixes = {"": None} | ({"_L": "left", "_right": "right"} if organ.laterality != "unpaired" else {})
        for spelling in filter(None, (key, organ.tg263_name, organ.totalsegmentator_name, *organ.spellings)):
            for suffix, expected_side in suffixes.items():
                name = parse_name(spelling + suffix)
                assert (name.organ, name.side, name.is_derived) == (key, expected_side, False), spelling + suffix


def test_codes_and_colors_are_unique():
    codes = [organ.code for organ in ORGANS.values() if organ.code]
    assert len(set(codes)) == len(codes)
    assert len({organ.color for organ in ORGANS.values()}) == len(ORGANS)


def test_codes_agree_with_dicom_part_16():
    pytest.importorskip("pydicom", "3.0", reason="pydicom 2 has an older edition of the standard")
    concepts = pytest.importorskip("pydicom.sr._concepts_dict").concepts["SCT"]
    meanings = {(code, entry[0].casefold()) for entries in concepts.values() for code, entry in entries.items()}
    dicom_codes = {code for code, _ in meanings}
    organs = [organ for organ in ORGANS.values() if organ.code in dicom_codes]
    assert len(organs) > 70
    assert [organ.meaning for organ in organs if (organ.code, organ.meaning.casefold()) not in meanings] == []


def test_head_neck_structures_have_code_side_and_distinct_color():
    for structure in HEAD_NECK_STRUCTURES:
        assert structure.code
        assert structure.side == next((side for side in ("left", "right") if structure.name.endswith(side)), None)
    assert min(dist(first.color, second.color) for first, second in combinations(HEAD_NECK_STRUCTURES, 2)) > 40


@pytest.mark.parametrize(
    ("name", "expected_code", "expected_color"),
    [
        ("prostate", "41216001", (230, 158, 140)),
        ("mandible", "91609006", (241, 214, 145)),
        ("brainstem", "119238007", (128, 174, 128)),
        ("parotid_right", "45289007", (184, 111, 210)),
        ("submandibular_left", "54019009", (221, 130, 101)),
    ],
)
def test_released_organs_keep_code_and_color(name, expected_code, expected_color):
    structure = create_structure(name, 1)
    assert (structure.code, structure.color) == (expected_code, expected_color)


def test_real_file_names_match_without_question(data):
    for directory in ("head-neck-oars/0522c0251/structures", "second-observer/head-neck-oars/0522c0251"):
        names = [path.name.removesuffix(".nii.gz") for path in (data / directory).iterdir()]
        matched_names = match_structures(HEAD_NECK_STRUCTURES, [MatchCandidate(name) for name in names]).select_matched(
            names
        )
        assert set(matched_names) == set(names)
        assert matched_names[HEAD_NECK_NAMES.index("eye_right")] == "Orbit_R"
