"""Finds the longest prompt whose reported count still tracks its length. It chooses sizes, and does no I/O.

Sizes are in words of a padding that grows by the same number of tokens with each word, so two short
prompts give the expected count of any other, with no tokenizer.
"""

from collections import deque

from msgspec import Struct

_FIRST_TOKENS = 1024
_GROWTH = 4
_ROUND_SIZE = 64
_TEMPLATE_TOKENS = 16
"""What a count may lack, where it leaves out a cached opening."""
_UNEVEN_TOKENS = 4
_UNEVEN_SHARE = 0.05


class Scale(Struct, frozen=True):
    """The line through two prompts that were read whole, each as (words, tokens)."""

    short: tuple[int, int]
    long: tuple[int, int]

    @property
    def per_word(self) -> float:
        return (self.long[1] - self.short[1]) / (self.long[0] - self.short[0])

    def tokens(self, words: int) -> int:
        return round(self.long[1] + (words - self.long[0]) * self.per_word)

    def words(self, tokens: int) -> int:
        """The most words that stay within this many tokens."""
        return self.long[0] + int((tokens - self.long[1]) // self.per_word)

    def tracks(self, words: int, read: int) -> bool:
        """Whether `read` is the count that a prompt of so many words has when it is read whole."""
        expected, longest = self.tokens(words), self.long[1]
        rounding = 1 if self.per_word < 1 else 0
        if read <= longest and expected > longest + rounding:
            return False
        if self.per_word.is_integer():
            return read >= expected
        uneven = _UNEVEN_TOKENS + _UNEVEN_SHARE * abs(expected - longest)
        return read >= expected - uneven


class ContextSearch:
    def __init__(self, scale: Scale, stated: int | None, ceiling: int) -> None:
        self.scale = scale
        self.failing: int | None = None
        """The fewest words that were not read whole."""
        self._ceiling = ceiling
        self._context_lengths = {stated} if stated else set()
        # Guesses at the longest prompt, in tokens. A long prefill can take minutes, so they go before halving.
        self._guesses = deque((stated, stated - 1) if stated else ())

    @property
    def longest_tokens(self) -> int:
        return self.scale.long[1]

    @property
    def limit(self) -> int | None:
        """The context length that this implies. Some servers read a prompt that fills it, and some one token less."""
        if self.failing is None:
            return None
        between = range(self.longest_tokens, self.scale.tokens(self.failing) + 1)
        stated = [size for size in self._context_lengths if between.start <= size < between.stop + _TEMPLATE_TOKENS]
        round_sizes = [size for size in between if size % _ROUND_SIZE == 0]
        return min(stated or round_sizes or between)

    def next_words(self) -> int | None:
        """How many words the next prompt is to have, or None when the search is over."""
        fitting, most = self.scale.long[0], self.scale.words(self._ceiling)
        beyond = most + 1 if self.failing is None else self.failing
        if fitting + 1 >= beyond:
            return None
        while self._guesses:
            guess = self.scale.words(self._guesses[0])
            # The side that should fail goes first: a refusal costs nothing.
            untried = [words for words in (guess + 1, guess) if fitting < words < beyond]
            if untried:
                return untried[0]
            self._guesses.popleft()
        if self.failing is None:
            return min(most, self.scale.words(max(_FIRST_TOKENS, self.longest_tokens * _GROWTH) + 1) + 1)
        return self._roundest(fitting, self.failing)

    def tell(self, words: int, read: int | None, refused_at: int | None = None) -> bool:
        """Notes a prompt's count, and returns whether it was read whole.

        `read` is None for a refusal, and `refused_at` is the context length that a refusal named.
        """
        if read is not None and self.scale.tracks(words, read):
            self.scale = Scale(self.scale.short, (words, read))
            return True
        if self.failing is None:
            self._guesses += self._implied_by(read, refused_at)
        self.failing = words
        return False

    def _implied_by(self, read: int | None, refused_at: int | None) -> list[int]:
        if read is None:
            if not refused_at:
                return []
            self._context_lengths.add(refused_at)
            return [refused_at - 1, refused_at]
        # A server keeps its whole context length, or a few tokens over half of it.
        doubled = 2 * read // _ROUND_SIZE * _ROUND_SIZE
        return [read] if read % _ROUND_SIZE in (0, _ROUND_SIZE - 1) else [doubled - 1, doubled, read]

    def _roundest(self, fitting: int, failing: int) -> int:
        """Halves the range, at a round number of tokens where there is one: context lengths are round."""
        low, high = self.scale.tokens(fitting), self.scale.tokens(failing)
        step = 1 << high.bit_length()
        while step >= _ROUND_SIZE:
            size = round((low + high) / 2 / step) * step
            near = self.scale.words(size)
            untried = [words for words in (near, near + 1, near - 1) if fitting < words < failing]
            if untried:
                return untried[0]
            step //= 2
        return (fitting + failing) // 2
