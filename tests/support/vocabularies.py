"""Vocabularies built on the spot, texts to try them on, and the real llama-tokenize as the judge.

Every scripted program imports this module, so the large libraries are imported only where they are used.
"""

import json
import random
import subprocess
from functools import cache
from itertools import pairwise

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
BOS, EOS, DIVIDER = "<s>", "<|endoftext|>", "<|next text of those that are being judged|>"
SPECIALS = {
    "<unk>": UNKNOWN,
    BOS: CONTROL,
    EOS: CONTROL,
    DIVIDER: CONTROL,
    "</s>": NORMAL,
    "<|user|>": CONTROL,
    "<think>": USER_DEFINED,
    "<think>>": USER_DEFINED,
    "k>overlapping": USER_DEFINED,
    "<|im_end|>": NORMAL,
    "<unused0>": UNUSED,
}
TEXTS = [
    "The quick brown fox isn't lazy; it's THEY'RE who'd've said \"we'll see\". I'M sure, O'Neil's dog'S not.",
    "def parseHTTPResponse(x: int) -> dict[str, Any]:\n\treturn {'a_b': x**2 // 3}  # ~/a/b\r\n\r\n",
    '{"url": "a://b.c/d?e=1&f=%20", "n": [1.5e-10, -0x7F], "s": "$x+y<=z^~|`w`"};\n//\n/* ~~ ~a */',
    "1 12 123 1234 12345 1234567890 3.14159 1,000,000 2026-12-25 x86_64 ١٢٣٤٥ ４５６７ ½ ²³ Ⅻ 4½7",
    "  two  spaces   \n\n\n \t \n  x\t\ty \u00a0z\u3000\u3000全\u2003\u2028w\u0085\v\f \x1c\x1f end   ",
    "你好，世界！这是一个测试。日本語のテキスト、カタカナとひらがな。한국어 문장입니다 abc中文123",
    "Привет, МИР! ПриветМир Ελληνικά ΚΕΊΜΕΝΟ Straße ÉCOLE élèveÉlève ǅungla İstanbul it'ſ",
    "नमस्ते दुनिया, यह परीक्षण है। สวัสดีชาวโลก مَرْحَبًا بالعالم שָׁלוֹם தமிழ் e\u0301te\u0301 \u0301x",
    "😀😀 👩‍👩‍👧 🇫🇷 ©®™ €5 ±→∑ “quoted” ‘a’ — … \u200b\ufeff\ufffd \x01\x04\x7f\xad ▁a▁▁b",
    f"<|user|>\n Hi<think> a <think>>b<think>overlapping <|im_end|>\n{EOS} {BOS} x<unk> </s> <unused0><|user",
    "a" * 70 + " " * 70 + "\n" * 70 + "=" * 70 + "7" * 70 + "A" * 70,
    "<b> </b> <i> </i>\n\n\n\n\nx\n\ny",
]


def random_texts(seed, count):
    """Scraps of the fixed texts, joined at random: most faults sit where two kinds of character meet."""
    rng, source = random.Random(seed), "".join(TEXTS)
    characters = sorted(set(source))

    def scrap():
        at = rng.randrange(len(source))
        return rng.choice([source[at : at + rng.randint(1, 9)], rng.choice(characters), rng.choice(" \n'")])

    return ["".join(scrap() for _ in range(rng.randint(1, 40))) for _ in range(count)]


_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
SPELLING = {byte: chr(byte) for byte in _VISIBLE} | {
    byte: chr(256 + place) for place, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}


def spelled(text):
    return "".join(SPELLING[byte] for byte in text.encode())


@cache
def _merges(byte_level):
    """Learnt with no splitting rule, so that a cut in the wrong place changes the count."""
    import tokenizers

    texts = TEXTS * 3 + random_texts(0, 500)
    texts = [spelled(text) if byte_level else text.replace(" ", "▁") for text in texts]
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.train_from_iterator(
        [text[at : at + 11] for text in texts for at in range(0, len(text), 7)],
        tokenizers.trainers.BpeTrainer(vocab_size=3500, show_progress=False),
    )
    pairs = [pair for pair in json.loads(learner.to_str())["model"]["merges"] if "".join(pair) not in SPECIALS]
    # Out of order, some tokens cannot be reached or are reached by another pair, as in real vocabularies.
    rng = random.Random(1)
    for _ in range(len(pairs) // 10):
        pairs.insert(rng.randrange(len(pairs)), pairs.pop(rng.randrange(len(pairs))))
    return pairs


def _metadata(model, plain_tokens, architecture="llama", name=None, **keys):
    types = SPECIALS | {token: kind for token, kind in plain_tokens.items() if token not in SPECIALS}
    keys = {"model": model, "tokens": list(types), "token_type": list(types.values())} | keys
    metadata = {
        f"tokenizer.ggml.{key}": value for key, value in ({"bos_token_id": 1, "eos_token_id": 2} | keys).items()
    }
    metadata |= {"general.architecture": architecture, "general.name": name}
    return {key: value for key, value in metadata.items() if value is not None}


def byte_level(pre, without="", **keys):
    """`without` holds the spellings of bytes to leave out."""
    pairs = [pair for pair in _merges(True) if not set("".join(pair)) & set(without)]
    tokens = [char for char in SPELLING.values() if char not in without] + ["".join(pair) for pair in pairs]
    tokens += [spelled(word) for word in (" quick", " brown", "Привет", " lazy")]
    keys = {"pre": pre, "merges": [" ".join(pair) for pair in pairs]} | keys
    return _metadata("gpt2", dict.fromkeys(tokens, NORMAL), **keys)


def _character_tokens():
    # Every fifth rare character is left to the byte tokens, though longer tokens may hold it.
    characters = sorted(set("".join(TEXTS)) - {" "})
    kept = [char for place, char in enumerate(characters) if char.isascii() or char == "▁" or place % 5]
    texts = kept + ["".join(pair) for pair in _merges(False)] + ["\n" * 5]
    return dict.fromkeys(texts, NORMAL) | {f"<0x{byte:02X}>": BYTE for byte in range(256)}


def sentence_piece(**keys):
    metadata = _metadata("llama", _character_tokens(), **keys)
    # Scores repeat, as they do for Llama 2's runs of spaces.
    scores = [float(-(place // 4)) for place in range(len(metadata["tokenizer.ggml.tokens"]))]
    return {"tokenizer.ggml.scores": scores} | metadata


def gemma3():
    """Its runs of white space and its HTML tags are special tokens."""
    runs = [character * size for character in " \t" for size in range(2, 32)]
    metadata = sentence_piece(add_space_prefix=False)
    tokens, types, scores = (metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type", "scores"))
    for token in [*runs, *("\n" * size for size in range(1, 32)), "<b>", "</b>"]:
        if token not in tokens:
            tokens.append(token)
            types.append(NORMAL)
            scores.append(0.0)
        types[tokens.index(token)] = USER_DEFINED
    return metadata


def gemma4(**keys):
    merges = [" ".join(pair) for pair in _merges(False)]
    return _metadata(keys.pop("model", "gemma4"), _character_tokens(), merges=merges, **keys)


def show_body(metadata):
    """What Ollama's /api/show answers with `verbose: true`."""
    info = {key: value for key, value in metadata.items() if key != "general.name"}
    return json.dumps({"template": "{{ .Prompt }}", "model_info": info}).encode()


def write_gguf(path, metadata, **options):
    import gguf

    architecture = metadata["general.architecture"]
    writer = gguf.GGUFWriter(path, architecture, **options)
    adders = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32, list: writer.add_array}
    for key, value in metadata.items():
        if key != "general.architecture":
            adders[type(value)](key, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def judged_ids(llama_cpp_bin, model, text):
    command = [llama_cpp_bin / "llama-tokenize", "-m", model, "--stdin", "--ids", "--no-escape", "--log-disable"]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def judged_counts(llama_cpp_bin, model, texts, divider=DIVIDER, divider_id=3):
    """llama-tokenize's count for each text, from one run of it. What it adds at the ends counts for each."""
    ids = judged_ids(llama_cpp_bin, model, divider + divider.join(texts) + divider)
    places = [place for place, token in enumerate(ids) if token == divider_id]
    added = places[0] + len(ids) - 1 - places[-1]
    return [end - start - 1 + added for start, end in pairwise(places)]
