"""Tokens of structure names other than organs. Each is compared with whole tokens, never with substrings."""

import re


def _map_to_sides(left_tokens: str, right_tokens: str) -> dict[str, str]:
    return dict.fromkeys(left_tokens.split(), "left") | dict.fromkeys(right_tokens.split(), "right")


SIDE_TOKENS = _map_to_sides(
    "left l lt lft links linke linker linkes gauche gche izquierda izquierdo izq izda izdo sinistra sinistro sinister "
    "sx esquerda esquerdo esq",
    "right r rgt rght rechts rechte rechter rechtes droit droite drt dte derecha derecho dcha dcho destra destro "
    "dexter dextra dxt direita direito",
)
AMBIGUOUS_SIDE_TOKENS = _map_to_sides("sin li sn g i e", "rt re der dx dex dir dr dt d")
"""These have other meanings ("without", "radiotherapy", "re-plan"), so the context decides."""
PROSE_TOKENS = frozenset({"sin", "re", "der", "i", "e"})
"""Ambiguous side tokens that are ordinary words when another word follows."""
TIME_TOKENS = frozenset({"pre", "post", "prior", "prev", "previous", "old", "before", "after", "avant", "apres", "re"})

FILLER = re.compile(
    r"gland[ae]?|glandula|ghiandola|glnd|gld|gl|(speeksel)?klier|salivary|bone|musc(le)?|oar|of|de|del|du|la"
)
TARGET = re.compile(r"[pcgi]tv.*")
PLANNING_OPERATION = re.compile(
    rf"{TARGET.pattern}|prv.*|opti?\d*|z+|\d*[mc]m|\+|margin|marge|margen|exp(anded)?|ring|shell|avoid|eval|minus|sub"
    r"|not|overlap|crop(ped)?|surf(ace)?"
)
"""Tokens of a target, a margin or a Boolean combination, which can have any shape."""
UNION = re.compile(r"both|bilat(eral)?|total|sv")
PART = re.compile(
    r"wall|core|bed|fossa|stem|deep|superficial|condyle|pz|tz|lobe|sac|duct|lid|ant(erior)?|posterior|mets?|tumou?r"
    r"|lesion"
)
NON_ANATOMICAL = re.compile(
    r"(couch|bolus|isodose|fiducial)\w*|(table(top)?|(head|breast|belly|wing)?board|marker|wire|clip|seed|art[ie]fact)s?\d*"
)
SCATTERED = re.compile(r"(rib|(lymph)?node|vessel|teeth|skeleton|skeletal|muscle|ln|air|bone|fat)s?\d*")
"""Tokens of structures that consist of separate components, with empty slices between them."""
VERSION = re.compile(r"v?\d+|old|new|copy|ai|auto|manual|roi|ct|rt|contour|outline|mask")
RELATIVE_SIDE = re.compile(r"ventric\w*|atri(um|al)|coronary|hepatic|vb|spine|vertebrae?")
"""Tokens of structures whose left and right do not refer to the patient's midline."""
