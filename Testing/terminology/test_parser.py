import pytest

from bayesqa.terminology.parser import parse_name


@pytest.mark.parametrize(
    ("expected_name", "spellings"),
    [
        ("brainstem", ["Tronco encefálico", "Tronco del encéfalo", "Tronc cérébral", "Hersenstam", "Stem_Brain"]),
        ("mandible", ["Onderkaak", "Mandíbula", "Maxillaire inférieur"]),
        ("parotid_left", ["Parotide G", "Parótida izquierda", "Parotida I", "Parotis li", "Linker oorspeekselklier"]),
        ("parotid_left", ["Parotis sin", "Parotide sx", "Glande parotide gauche", "PAROTIDEG"]),
        ("parotid_right", ["Parotide_D", "Glándula parótida dcha", "Parotis re", "Parotid RT", "Parotide Dte"]),
        ("submandibular_right", ["Glande sous-maxillaire droite", "Gl. submandibularis rechts", "SMG_R"]),
        ("eye_left", ["Œil G", "Ojo izq", "Oog links", "LEYE", "eye_left"]),
        ("lens_right", ["Cristallin D", "eye_lens_right", "RLENS"]),
        ("optic_nerve_left", ["Nerf optique G", "Nervio óptico izquierdo", "LOPTIC NERVE", "OpticNrv_L"]),
        ("cochlea_right", ["RCOCHLEA", "CochleaR", "Cochlée droite"]),
        ("cochlea", ["Cochlear"]),
        ("spinal_cord", ["Moelle épinière", "Médula espinal", "Ruggenmerg", "Cord"]),
        ("lung_upper_lobe_left", ["lung_upper_lobe_left"]),
    ],
)
def test_spelling_gives_canonical_name(expected_name, spellings):
    assert {parse_name(spelling).canonical_name for spelling in spellings} == {expected_name}


@pytest.mark.parametrize(
    ("expected_side", "names"),
    [
        (None, ["PTV sin piel", "GTV pre RT", "PTV RT", "CTV re-plan", "GTV dx", "CTV D", "GTV L 4", "Scar RT"]),
        (None, ["Parotida sin PTV", "Parotid post RT", "Brainstem RT", "Lung L+RT", "Lunge der Patientin"]),
        ("left", ["Parotid_L_RT", "Parotid L pre RT", "GTVn_L", "Parotide G old", "Foo_li", "LCTVn"]),
        ("right", ["GTV_Rt", "Foo_re", "FOO_RT", "Parotis_re_PRV", "Parotid R re-drawn"]),
    ],
)
def test_context_decides_side(expected_side, names):
    assert {name: parse_name(name).side for name in names} == dict.fromkeys(names, expected_side)


def test_target_type_is_read_from_first_token():
    names = ["GTVp", "CTVn_L", "ptv70", "ITV", "Lung-PTV", "Rectum", ""]
    assert [parse_name(name).target_type for name in names] == ["gtv", "ctv", "ptv", "itv", None, None, None]
