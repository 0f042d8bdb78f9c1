// Checksums, cues and the ends of URLs, as `_find_matches` in `rules/scanner.py` treats them.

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
Match longest_match(Matcher *matcher, const uint8_t *symbols, int32_t size, int32_t start,
                    int32_t state) {
    const Table *table = matcher->table;
    int32_t at = start - CONTEXT, end = start, accepted = 0;
    while (state && at < size + CONTEXT) {
        state = table->transitions[state * table->width + symbols[at++]];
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

// Return a longest match without its cue, or if it fails its checksum, the best that needs none.
Match verified(Matcher *matcher, Text text, Match match) {
    const Table *table = matcher->table;
    int32_t start = match.start;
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

// Tell whether markup has opened a URL. The patterns for that are in Python, so a first scan writes
// down its questions, and if any answer is yes, a second scan is given the answers.
static bool is_opened(Matcher *matcher, const uint8_t *symbols, int32_t start, const char *closer) {
    int32_t size = start < matcher->table->cue_reach ? start : matcher->table->cue_reach;
    put(matcher->questions, closer, strlen(closer) + 1);
    put(matcher->questions, symbols + start - size, size);
    put(matcher->questions, "\n", 1);
    return matcher->asked < matcher->answers.size && matcher->answers.data[matcher->asked++];
}

// Let a URL go on past its percent escapes, and end it at the end of the markup that has opened it.
static Match whole_url(Matcher *matcher, Text text, Match url) {
    const Table *table = matcher->table;
    const uint8_t *symbols = text.encoded ? text.encoded : text.symbols;
    if (text.encoded) {
        Match again = longest_match(matcher, symbols, text.size, url.start, table->start_state);
        if (table->rules[again.rule].kind == URL && again.end > url.end) url.end = again.end;
    }
    int32_t end = url.end;
    for (const char *closer = table->url_closers; *closer; closer += strlen(closer) + 1) {
        for (int32_t at = url.start, size = strlen(closer); at < end; at++) {
            if (symbols[at] != *closer || at + size > text.size ||
                memcmp(symbols + at, closer, size))
                continue;
            if (is_opened(matcher, symbols, url.start, closer) && at < url.end) url.end = at;
            break;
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

// Add what a longest match stands for, if anything.
void add_match(Matcher *matcher, Text text, Match longest, Buffer *matches) {
    if (longest.end > text.size) decline(); // No pattern may cross a line's end.
    const Rule *rules = matcher->table->rules;
    Match match = verified(matcher, text, longest);
    Rule cue = rules[match.rule];
    if (cue.value_state) {
        int32_t start = cue.flags & INCLUDED ? match.start : match.end;
        match = longest_match(matcher, text.symbols, text.size, start, cue.value_state);
    }
    if (rules[match.rule].kind == URL) match = whole_url(matcher, text, match);
    if (match.rule) insert_in_order(matcher, matches, match);
}
