"""Seeded JSON Schemas, with every keyword that is enforced."""

NAMES = ["name", "size", "caf\xe9", 'say "so"', "kind", "parts"]
PATTERNS = [
    "^[A-Z]{2}-\\d{3,5}$",
    "^(?:red|green|[^a-y ]{2})!?$",
    "^\\w\\.\\S$",
    "[a-z]",
    "^#[0-9a-f]{6}$",
    "^\xe9{1,2}$",
]


def random_scalar(rng):
    low = rng.choice([-1000, -7, 0, 0.25, 3, 98, 1999])
    high = low + rng.choice([2, 13, 900, 123456])
    bounds = {
        rng.choice(["minimum", "exclusiveMinimum"]): low,
        rng.choice(["maximum", "exclusiveMaximum"]): high,
    }
    return rng.choice(
        [
            {"type": "boolean"},
            {"type": ["integer", "null"]},
            {"type": "number"},
            {"type": "integer"} | bounds,
            {"type": "number"} | bounds,
            {"type": "number", "exclusiveMinimum": 0.1, "exclusiveMaximum": 0.101},
            {"type": "string", "minLength": rng.randrange(4), "maxLength": rng.randrange(4, 20)},
            {"type": "string", "pattern": rng.choice(PATTERNS)},
            {"type": "string", "format": rng.choice(["date", "date-time", "time", "uuid", "email"])},
            {"enum": ["a", 1, None, {"b": [2.5]}, "\n"]},
            {"type": "string", "enum": ["x", 2, "y"], "description": "A letter"},
            {"const": None},
            {"$ref": "#/$defs/link"},
        ]
    )


def random_value(rng, depth):
    kind = rng.randrange(7) if depth else None
    if kind in (0, 1):
        return random_object(rng, depth)
    if kind == 2:
        return {
            "type": "array",
            "items": random_value(rng, depth - 1),
            "minItems": rng.randrange(3),
            "maxItems": 3,
        }
    if kind == 3:
        return {
            "type": "array",
            "prefixItems": [random_scalar(rng), random_scalar(rng)],
            "items": False,
            "minItems": rng.randrange(3),
        }
    if kind == 4:
        return {"anyOf": [random_value(rng, depth - 1), {"allOf": [random_scalar(rng)]}]}
    if kind == 5:
        return {
            "oneOf": [
                {
                    "type": "object",
                    "properties": {"tag": {"const": tag}, "value": random_scalar(rng)},
                    "required": ["tag"],
                }
                for tag in "ab"
            ]
        }
    return random_scalar(rng)


def random_object(rng, depth):
    names = rng.sample(NAMES, rng.randrange(1, 4))
    members = {name: random_value(rng, depth - 1) for name in names}
    return {
        "type": "object",
        "properties": members,
        "required": [name for name in names if rng.random() < 0.7],
        "additionalProperties": False,
    }


def random_schema(rng):
    link = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/link"}, {"type": "null"}]}}}
    return random_object(rng, 3) | {"$defs": {"link": link}}
