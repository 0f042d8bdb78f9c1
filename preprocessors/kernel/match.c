// The matches in one reading of a line, as `_find_matches` in `rules/scanner.py` finds them.

#include "scan.h"

static bool is_digit(uint8_t symbol) { return symbol >= '0' && symbol <= '9'; }

static bool passes_luhn(const uint8_t *number, int32_t size) {
    int64_t total = 0;
    bool doubles = false;
    for (int32_t i = size - 1; i >= 0; i--) {
        if (!is_digit(number[i])) continue;
        int value = (number[i] - '0') << doubles;
        total += value > 9 ? value - 9 : value;
        doubles = !doubles;
    }
    return total % 10 == 0;
}

static bool passes_mod_97(const uint8_t *iban, int32_t size) {
    int remainder = 0;
    for (int32_t i = 0; i < size; i++) {
        uint8_t symbol = iban[(i + 4) % size];
        if (symbol >= 'A') remainder = (remainder * 100 + (symbol | 0x20) - 'a' + 10) % 97;
        if (is_digit(symbol)) remainder = (remainder * 10 + symbol - '0') % 97;
    }
    return remainder == 1;
}

// Run the automaton from a state, and return the longest match. Its rule is 0 if there is none.
static inline Match longest_match(Matcher *matcher, const uint8_t *symbols, int32_t size,
                                  int32_t start, int32_t state) {
    const Table *table = matcher->table;
    int32_t at = start - CONTEXT, end = start, accepted = 0;
    while (state && at < size + CONTEXT) {
        uint8_t symbol = symbols[at++];
        const uint32_t *chunks = table->transitions_order + table->chunk_of_symbol[symbol];
        const uint16_t *column = table->transitions_chunks + table->place_in_chunk[symbol];
        state = column[chunks[state * ROW_CHUNKS]];
        if (state >= table->first_accepting) end = at - CONTEXT, accepted = state;
    }
    if ((matcher->steps_left -= at - start + CONTEXT) < 0) decline();
    return (Match){start, end, end > start ? table->accepting_rule[accepted] : 0};
}

// Move the start of a match that has a cue to its first digit or @.
static Match without_cue(const Table *table, const uint8_t *symbols, Match match) {
    if (!(table->rules[match.rule].flags & CUED)) return match;
    for (int32_t at = match.start; at < match.end && at <= match.start + table->cue_reach; at++) {
        if (is_digit(symbols[at]) || symbols[at] == '@') return (Match){at, match.end, match.rule};
    }
    return match;
}

// Return the longest match at a start, or if that fails its checksum, the best that needs none.
Match checked_match(Matcher *matcher, Text text, int32_t start) {
    const Table *table = matcher->table;
    Match match = longest_match(matcher, text.symbols, text.size, start, table->start_state);
    if (!match.rule) return match;
    match = without_cue(table, text.symbols, match);
    const uint8_t *number = text.symbols + match.start, flags = table->rules[match.rule].flags;
    if ((flags & LUHN && !passes_luhn(number, match.end - match.start)) ||
        (flags & MOD_97 && !passes_mod_97(number, match.end - match.start))) {
        int32_t state = table->start_state_without_checksums;
        match = longest_match(matcher, text.symbols, text.size, start, state);
        match = without_cue(table, text.symbols, match);
    }
    return match;
}

// Let a URL go on past its percent escapes. One that markup may end is left to Python's patterns.
static Match whole_url(Matcher *matcher, Text text, Match url) {
    const Table *table = matcher->table;
    const uint8_t *symbols = text.encoded ? text.encoded : text.symbols;
    if (text.encoded) {
        Match again = longest_match(matcher, symbols, text.size, url.start, table->start_state);
        if (table->rules[again.rule].kind == URL && again.end > url.end) url.end = again.end;
    }
    for (const char *closer = table->url_closers; *closer; closer += strlen(closer) + 1) {
        for (int32_t at = url.start, size = strlen(closer); at < url.end; at++) {
            bool fits = symbols[at] == *closer && at + size <= text.size;
            if (fits && !memcmp(symbols + at, closer, size)) decline();
        }
    }
    return url;
}

static bool comes_before(Match a, Match b) {
    return a.start != b.start ? a.start < b.start
           : a.end != b.end   ? a.end > b.end
                              : a.rule < b.rule;
}

// Matches come nearly in order, so this seldom moves any.
void insert_in_order(Matcher *matcher, Buffer *matches, Match match) {
    Match *place = extend(matches, sizeof match);
    for (; place != matches->data && comes_before(match, place[-1]); place--) {
        if (--matcher->steps_left < 0) decline();
        *place = place[-1];
    }
    *place = match;
}

static void match_at(Matcher *matcher, Text text, int32_t start, Buffer *matches) {
    const Rule *rules = matcher->table->rules;
    Match match = checked_match(matcher, text, start);
    Rule cue = rules[match.rule];
    if (cue.value_state) {
        start = cue.flags & INCLUDED ? match.start : match.end;
        match = longest_match(matcher, text.symbols, text.size, start, cue.value_state);
    }
    if (rules[match.rule].kind == URL) match = whole_url(matcher, text, match);
    if (match.rule) insert_in_order(matcher, matches, match);
}

// Try the starts that lie within reach of an anchor or a long word. Those are found by the
// shift-and method: a bit of `partial` says that some anchor has matched up to one of its places.
void find_matches(Matcher *matcher, Text text, Buffer *matches) {
    const Table *table = matcher->table;
    const uint8_t *symbols = text.symbols;
    const uint64_t *bits = table->anchor_bits, firsts = table->anchor_firsts;
    uint64_t partial = 0, lasts = table->anchor_lasts;
    for (int32_t at = 0, start = 0; at <= text.size; at++) {
        partial = (partial << 1 | firsts) & bits[symbols[at]];
        if (!(partial & lasts)) continue;
        int32_t reach =
            partial & table->long_word_last ? table->long_word_reach : table->anchor_reach;
        if (start < at - reach) start = at - reach;
        for (; start <= at && start < text.size; start++) {
            if (table->can_start[symbols[start - 1] * table->width + symbols[start]])
                match_at(matcher, text, start, matches);
        }
    }
}
