"""Files that are each past a limit, with words of the refusal."""

DEEP = 100_000
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(30))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1_000))
LONG_TEXT = f"samples:\n  - &a {{text: {'word ' * 20_000}}}\n" + "  - *a\n" * 20_000
ONE = "samples: [{text: 1}]\n"

PAST_A_LIMIT = {
    "yaml nesting": ("a: " + "[" * DEEP, "nesting"),
    "yaml block nesting": ("- " * DEEP + "a", "nesting"),
    "yaml nesting by aliases": (CHAIN, "nesting"),
    "json nesting": ('{"a": ' + "[" * DEEP + "]" * DEEP + "}", "nesting"),
    "json nesting just past": ('{"a": ' + "[" * 64 + "]" * 64 + "}", "nesting"),
    "json lines nesting": ('{"model_mode": "wam"}\n{"a": ' + "[" * DEEP, "nesting"),
    "toml nesting": ("a = " + "[" * DEEP, "nesting"),
    "toml dotted key": ("a." * DEEP + "a = 1", "nesting"),
    "toml dotted table": ("x = 1\n[" + "a." * DEEP + "a]", "nesting"),
    "toml dotted inline key": ("x = {" + "a." * DEEP + "a = 1}", "nesting"),
    "aliases": (ALIASES, "aliases"),
    "merge keys": (MERGES, "aliases"),
    "aliases of long text": (LONG_TEXT, "aliases"),
    "repeat": ("samples: [{text: 1, repeat: 2000000000}]", "samples is over the limit"),
    "repeat of nothing": ("layout: splits\nsamples: [{splits: [{length: 0, mode: full}], repeat: 1e9}]", "limit"),
    "repeat past a number": ("samples: [{text: 1, repeat: 1e30}]", "out of range"),
    "caption": ("samples: [{text: 2000000000}]", "tokens is over the limit"),
    "clip": ("samples: [{vision: {latent: [1e9, 1e9, 1e9], condition_frames: all}}]", "tokens is over the limit"),
    "tokens by repeat": ("samples: [{text: 1000, repeat: 1000000}]", "tokens is over the limit"),
    "request": ('{"model_mode": "text2video", "num_frames": 1e9}', "tokens is over the limit"),
    "layers": (ONE + "model: {num_layers: 1e9}", "at most 1,024"),
    "digits": ('{"samples": [{"text": ' + "9" * DEEP + "}]}", "digits"),
    "variants": (ONE + "variants:\n" + "".join(f"  v{n}:\n" for n in range(101)), "limit of 100"),
}
