import pickle
import shutil
from pathlib import Path

import pytest

from bayesqa import InputError
from bayesqa.terminology.matching import AmbiguousMatch, MatchCandidate, match_structures
from bayesqa.terminology.name_maps import get_answers_path, load_known_names, save_name_mapping
from bayesqa.terminology.structures import create_structure

NAMES = ("brainstem", "mandible", "parotid_left", "parotid_right", "eye_left")
STRUCTURES = [create_structure(name, label) for label, name in enumerate(NAMES, 1)]


def run_match(*contours, name_map=None):
    # The worker process receives the answers in pickled form.
    names = pickle.loads(pickle.dumps(load_known_names())) | (name_map or {})
    return match_structures(
        STRUCTURES, [MatchCandidate(each) if isinstance(each, str) else each for each in contours], names
    )


def get_assignment(*contours, name_map=None):
    picked = run_match(*contours, name_map=name_map).select_matched(contours)
    return {name: contour for name, contour in zip(NAMES, picked, strict=True) if contour}


def test_stored_answer_does_not_override_exact_name():
    save_name_mapping(AmbiguousMatch("parotid_left", ("Parotid_L_AI",)), "Parotid_L_AI")
    assert get_assignment("Parotid_L_AI") == {"parotid_left": "Parotid_L_AI"}
    assert get_assignment("Parotid_L_AI", "Parotid_L") == {"parotid_left": "Parotid_L"}


def test_rejection_does_not_hide_unambiguous_name():
    save_name_mapping(AmbiguousMatch("parotid_left", ("Parotid_L", "Lt Parotid")), None)
    assert get_assignment("Parotid_L", "Lt Parotid") == {}
    assert get_assignment("Parotid_L") == {"parotid_left": "Parotid_L"}


def test_rejection_applies_to_one_structure():
    save_name_mapping(AmbiguousMatch("parotid_left", ("Parotid",)), None)
    assert run_match("Parotid").questions == (AmbiguousMatch("parotid_right", ("Parotid",)),)
    save_name_mapping(AmbiguousMatch("parotid_right", ("Parotid",)), None)
    assert get_assignment("Parotid") == {}


def test_new_alternative_repeats_question():
    save_name_mapping(AmbiguousMatch("mandible", ("Mandible_old",)), "Mandible_old")
    (question,) = run_match("Mandible_old", "Mandible_new").questions
    save_name_mapping(question, "Mandible_new")
    assert get_assignment("Mandible_old", "Mandible_new") == {"mandible": "Mandible_new"}


def test_stored_answer_does_not_override_coded_side():
    save_name_mapping(AmbiguousMatch("parotid_left", ("Parotid",)), "Parotid")
    contour = MatchCandidate("Parotid", "45289007", "right")
    assert get_assignment(contour) == {"parotid_right": contour}


@pytest.mark.parametrize("option_index", [0, -1, None])
def test_every_question_can_be_answered(option_index):
    contours = ("Parotid", "Parotid_old", "Mandible", "Bone_Mandible", MatchCandidate("Brainstem", "91609006"), "Eye")
    for _ in range(2 * len(NAMES)):
        for question in run_match(*contours).questions[:1]:
            save_name_mapping(question, None if option_index is None else question.options[option_index])
    assert run_match(*contours).questions == ()


def test_format_1_answers_apply_and_survive_update():
    shutil.copy(Path(__file__).with_name("format-1-names.json"), get_answers_path())
    contours = ("Parotid_L", "Lt Parotid", "Parotid_R_AI", "Mandible2", "Brainstem", "Tronc cérébral")
    expected = {"parotid_left": "Lt Parotid", "parotid_right": "Parotid_R_AI"}
    assert get_assignment(*contours) == expected
    save_name_mapping(AmbiguousMatch("eye_left", ("Eye",)), "Eye")
    assert get_assignment(*contours, "Eye") == expected | {"eye_left": "Eye"}


@pytest.mark.parametrize("content", ['"names": []', '"names": {"a": null}', '"contexts": {"a": 1}'])
def test_malformed_answers_file_is_rejected(content):
    get_answers_path().write_text(f'{{"format_version": 1, {content}}}')
    with pytest.raises(InputError, match=r"names\.json"):
        load_known_names()


@pytest.mark.parametrize(
    ("contour", "target"),
    [("Parotid_L", "partoid_left"), ("ROI 7", "mandibel"), ("ROI 7", "parotid"), ("Mandible", "x")],
)
def test_name_map_with_unknown_structure_is_rejected(contour, target):
    with pytest.raises(InputError, match=repr(target)):
        run_match(contour, name_map={contour: target})


def test_name_map_with_swapped_columns_is_reported(caplog):
    assert get_assignment("ROI 8", name_map={"mandible": "ROI 8"}) == {}
    assert "'ROI 8'" in caplog.text


def test_name_map_may_list_organs_of_other_models(caplog):
    assert get_assignment("Blase", "Mandible", name_map={"Blase": "bladder"}) == {"mandible": "Mandible"}
    assert not caplog.text


def test_misspelled_contour_name_in_name_map_gives_question():
    assert run_match("Jawbone", name_map={"Jawbnoe": "mandible"}).questions == (
        AmbiguousMatch("mandible", ("Jawbone",)),
    )
    assert get_assignment("ROI 12", name_map={"ROI 11": "mandible"}) == {}


def test_eye_outranks_orbit():
    assert get_assignment("Orbit_L", "Eye_L") == {"eye_left": "Eye_L"}
