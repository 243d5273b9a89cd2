"""Text in a CSV file, written so that a spreadsheet shows it as typed and runs none of it."""

import pyarrow as pa
import pyarrow.compute as pc

# Text that already starts with apostrophes gets one more, so that no two ids become the same.
_FORMULA = r"^'*([\t\r\n ]*[=+\-@]|[\t\r])"
_MONTH = r"(jan|ene|f[eé][bv]|m[aä]r|mrz|a[pvb]r|ma[iy]|ju[nil]|aug|ago|aoû|sep|o[ck]t|nov|d[eéi][cz])\pL*"
_NO_WORD = rf"(?i)^([^\pL_]|\d\.?[etz]|\d ?[ap]m?|{_MONTH})*$"
"""Has no letter but those of an exponent, a time or a month."""
_CONSTANT = r"(?i)^\s*(true|false|wahr|falsch|vrai|faux|verdadero|falso|#[a-z/0]+[!?]?)\s*$"
_FITS_A_FORMULA = r'^[^"\r\n]{1,255}$'


def as_spreadsheet_text(column: pa.Array) -> pa.Array:
    """`="007"` for text that would become a number, date or truth value, and `'=A1` for text that would be run."""
    if not pa.types.is_string(column.type):
        return column
    distinct = column.dictionary_encode()
    texts = distinct.dictionary

    def matches(pattern: str) -> pa.Array:
        return pc.match_substring_regex(texts, pattern)

    numeric = pc.and_(matches(_NO_WORD), matches(r"\d"))
    converted = pc.and_(pc.or_(numeric, matches(_CONSTANT)), matches(_FITS_A_FORMULA))
    kept = pc.if_else(converted, pc.binary_join_element_wise('="', texts, '"', ""), texts)
    return pc.if_else(matches(_FORMULA), pc.binary_join_element_wise("'", texts, ""), kept).take(distinct.indices)
