"""Records which texts some JSON schemas allow, as jsonschema and llguidance both judge them.

Run from the source root, with those two installed. It rewrites tests/chat/schemas.txt.
"""

import json
from pathlib import Path

from jsonschema import Draft202012Validator
from llguidance import LLMatcher, LLTokenizer

# A schema, then texts to try. Objects list their properties in order, as both engines need.
CASES = r"""
{"type": "object"}
{}  {"a": [1, {"b": null}], "": -0.5e+3}  []  {"a": 01}  {"a": 1,}  {"a"}  {"a": tru}  {"a": 1.}

{"type": ["string", "null"], "minLength": 2, "maxLength": 3}
null  "ab"  "é😀c"  "\n\"\\"  "a"  "😀"  "abcd"  "a\x"  "a	b"  1

{"type": "integer", "minimum": -12, "exclusiveMaximum": 305}
-13  -12  -9  0  7  99  100  299  304  305  310  1000  007  1.5

{"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740991}
0  -1  1  9007199254740991  9007199254740992

{"type": "number", "exclusiveMinimum": 0, "maximum": 1}
0  0.0  0.001  0.5  1  1.0  1.01  2  -0.5

{"type": "number", "minimum": -2.5, "maximum": -0.1}
-2.51  -2.5  -1  -0.1  -0.09  0  -3

{"enum": ["a", "ab", "q\"", 1, 12, null, [1]]}
"a"  "ab"  "abc"  "q\""  1  12  123  null  [1]  true

{"type": "string", "maxLength": 2, "enum": ["a", "long", 1]}
"a"  "long"  1

{"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3}
[]  [true]  [true, false]  [true,true,true]  [true, true, true, true]  [true, 1]

{"type": "array", "prefixItems": [{"const": "x"}, {"type": "integer"}], "items": false}
[]  ["x"]  ["x", 1]  ["x", 1, 2]  [1]

{"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "null"},
 "c": {"type": "boolean"}}, "required": ["b"], "additionalProperties": false}
{"b": null}  {"a": 1, "b": null}  {"b": null, "c": true}  {}  {"a": 1}  {"b": null, "d": 1}

{"type": "object", "properties": {"id": {"type": "integer"}, "no": false},
 "additionalProperties": {"type": "string"}}
{"id": 1, "i": "", "idx": "", "é": ""}  {"id": ""}  {"id": 1, "id": ""}  {"x": 1}  {"no": ""}

{"type": "object", "oneOf": [{"properties": {"is": {"const": "cat"}, "lives": {"type": "integer"}},
 "required": ["is", "lives"]}, {"properties": {"is": {"const": "dog"}}, "required": ["is"]}]}
{"is": "cat", "lives": 9}  {"is": "dog"}  {"is": "cat"}  {"is": "cow"}

{"allOf": [{"type": "object", "properties": {"a": {"type": "number", "minimum": 2}}},
 {"properties": {"a": {"type": "integer", "maximum": 5}, "b": {}}, "required": ["a"]}]}
{"a": 2}  {"a": 5, "b": [{}]}  {"a": 1}  {"a": 6}  {"a": 2.5}  {"b": 1}

{"$ref": "#/$defs/a~1tree", "$defs": {"a/tree": {"type": "object", "required": ["kids"],
 "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/a~1tree"}, "maxItems": 2}}}}}
{"kids": []}  {"kids": [{"kids": [{"kids": []}]}, {"kids": []}]}  {"kids": [{}]}  {"kids": [[]]}

{"anyOf": [{"type": "string", "maxLength": 1}, {"const": "word"}, {"type": "array",
 "items": {"$ref": "#"}}]}
"w"  "wo"  "word"  [["a"], "word"]  [["ab"]]
"""


def llguidance_accepts(schema: str, text: str) -> bool:
    tokenizer = LLTokenizer("byte")
    matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(schema), log_level=0)
    if matcher.is_error():
        raise ValueError(matcher.get_error())
    return bool(matcher.consume_tokens(list(text.encode())) and matcher.is_accepting())


def jsonschema_accepts(schema: str, text: str) -> bool:
    try:
        return bool(Draft202012Validator(json.loads(schema)).is_valid(json.loads(text)))
    except json.JSONDecodeError:
        return False


def main() -> None:
    lines = []
    for case in CASES.strip().split("\n\n"):
        *schema_lines, texts = case.split("\n")
        schema = "".join(schema_lines)
        lines.append(f"schema {schema}")
        for text in texts.split("  "):
            valid = jsonschema_accepts(schema, text)
            if valid != llguidance_accepts(schema, text):
                raise ValueError(f"the oracles disagree on {text} for {schema}")
            lines.append(f"  {'valid' if valid else 'invalid'} {text}")
    Path("tests/chat/schemas.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
