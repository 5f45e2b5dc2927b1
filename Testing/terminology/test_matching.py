import pytest

from bayesqa import InputError
from bayesqa.terminology.matching import AmbiguousMatch, MatchCandidate, make_names_unique, match_structures
from bayesqa.terminology.name_maps import load_known_names, save_name_mapping
from bayesqa.terminology.structures import create_structure, is_contralateral_pair

MODEL = [
    create_structure(name, n) for n, name in enumerate(("brainstem", "mandible", "parotid_left", "parotid_right"), 1)
]
PAROTID = "45289007"


@pytest.fixture(autouse=True)
def _store_answers_in_new_directory(tmp_path, monkeypatch, _isolate_stored_answers):
    monkeypatch.setenv("BAYESQA_NAMES", str(tmp_path / "answers" / "names.json"))


def match_names(*contours, names=None):
    candidates = [MatchCandidate(each) if isinstance(each, str) else each for each in contours]
    return match_structures(MODEL, candidates, names).select_matched([each.name for each in candidates])


@pytest.mark.parametrize(
    ("place", "spellings"),
    [
        (0, ["BRAIN STEM", "BrainStem", "Brain_Stem", " brainstem ", "Tronc cérébral", "label 1"]),
        (1, ["Bone_Mandible", "MANDIBLE", "OAR_Mandible", "Mandibula"]),
        (2, ["Parotid_L", "Parotid-Lt", "lt parotid", "L Parotid", "ParotidL", "PAROTIDL", "parotid_gland_left"]),
        (3, ["Parotid (R)", "RParotid", "Right parotid gland", "RT_PAROTID", "Parotis re", "Glnd_Parotid_R"]),
    ],
)
def test_common_spellings_match(place, spellings):
    for spelling in spellings:
        assert match_names("BODY", spelling) == [spelling if n == place else None for n in range(4)]


@pytest.mark.parametrize(
    "name",
    [
        *("Brainstem_PRV03", "Parotid_L-PTV", "Brainstem+3mm", "PRV Brainstem", "zParotid_L", "Mandible-PTV70"),
        *("Parotids", "Parotid_L+R", "Brain", "Glnd_Submand_L", "BrainstemPRV", "Parotid_L_opt", "label 9"),
    ],
)
def test_derived_and_adjacent_structures_do_not_match(name):
    assert match_names(name) == [None] * 4


@pytest.mark.parametrize(
    "contours",
    [
        ["Parotid"],
        ["Parotid_L", "Lt Parotid"],
        ["Parotid_L_old"],
        ["Mandible2"],
        make_names_unique(["Mandible", "Mandible"]),
        [MatchCandidate("Parotid_R", PAROTID, "left")],
        [MatchCandidate("Mandible", PAROTID, "left")],
    ],
)
def test_ambiguous_name_is_not_assigned(contours):
    with pytest.raises(InputError, match="ambiguous"):
        match_names(*contours)


def test_binary_mask_matches_only_single_structure_model():
    assert match_structures(MODEL[:1], [MatchCandidate("label 255")]).indices == (0,)
    assert match_names("label 255") == [None] * 4


def test_real_observer_file_names_match(data):
    for observer in ("oncologist", "radiographer"):
        names = match_names(*(path.stem for path in (data / "two-observers" / observer).iterdir()))
        assert [name.replace("-", "").lower() for name in names] == ["brainstem", "mandible", "parotidlt", "parotidrt"]


def test_exact_name_suppresses_ambiguous_variants():
    assert match_names("Parotid_L_old", "Parotid_L") == [None, None, "Parotid_L", None]


def test_code_outranks_name_except_for_derived_structure():
    contours = (
        MatchCandidate("Segment_1", PAROTID, "right"),
        "Parotid_R",
        MatchCandidate("Brainstem_PRV03", "119238007"),
    )
    assert match_names(*contours) == [None, None, None, "Segment_1"]


def test_stored_answer_does_not_hide_alternative():
    save_name_mapping(AmbiguousMatch("parotid_left", ("Parotid_L", "Lt Parotid")), "Lt Parotid")
    assert match_names("Parotid_L", "LT  PAROTID", names=load_known_names())[2] == "LT  PAROTID"
    assert match_names("Parotid_L", names=load_known_names())[2] == "Parotid_L"
    save_name_mapping(AmbiguousMatch("mandible", ("Mandible2",)), None)
    assert match_names("Mandible2", names=load_known_names()) == [None] * 4


def test_name_map_overrides_names_and_labels(tmp_path):
    path = tmp_path / "names.csv"
    path.write_text("Name;Structure\r\n\r\nKäke;Mandible\r\n1;Parotid_L\r\nBrainstem;\r\n", encoding="utf-8-sig")
    assert match_names("Käke", "label 1", "Brainstem", names=load_known_names(path)) == [None, "Käke", "label 1", None]


@pytest.mark.parametrize("text", ["Mandible\n", "A,mandible\na,brainstem\n", ",mandible\n"])
def test_invalid_name_map_reports_line(tmp_path, text):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(InputError, match=r"names\.csv, line \d"):
        load_known_names(tmp_path / "names.csv")


def test_unknown_organs_get_distinct_colors_and_contralaterals():
    names = ("Femur_L", "femur right", "Lung_R", "VB_L1")
    left, right, lung, vertebra = structures = [create_structure(name, n) for n, name in enumerate(names, 1)]
    assert is_contralateral_pair(left, right)
    assert not is_contralateral_pair(left, lung)
    assert vertebra.side is None
    assert len({structure.color for structure in structures}) == 4
    assert match_structures(structures, [MatchCandidate("Rt Femur")]).indices == (None, 0, None, None)
