// The entities of each line, from its plain, joined and literal readings, as in `rules/scanner.py`.

#include "scan.h"

// An escape: its offset among the block's symbols, its size, and the symbol that it stands for.
typedef struct {
    int32_t offset, size, symbol;
} Escape;

// The memory of a reading that leaves symbols out.
typedef struct {
    Buffer symbols, encoded;
    Buffer origins; // For each symbol and the end, its offset in the text that it was made from.
} Copy;

typedef struct {
    Buffer spans, questions;
    Buffer longest_in_block, longest_in_line;
    Copy decoded, joined;
    Buffer literal_symbols;
    Buffer plain_matches, joined_matches, literal_matches;
    Buffer entities, inner, added, spare;
} Buffers;
_Static_assert(sizeof(Buffers) <= BUFFERS * sizeof(Buffer), "Python passes only BUFFERS");

static bool is_invisible(const Table *table, uint8_t symbol) {
    return (symbol == (uint8_t)table->invisible) | (symbol == (uint8_t)table->separator);
}

// Empty a buffer, and return room for a line with newlines on both sides.
static uint8_t *blank_line(Buffer *buffer, int32_t size) {
    buffer->size = 0;
    return (uint8_t *)memset(extend(buffer, size + 2 * MARGIN), '\n', size + 2 * MARGIN) + MARGIN;
}

// Return a line with one symbol for each escape. The line begins at `base` in its block.
static Text decode_escapes(Copy *copy, Text line, int32_t base, const Escape *escape,
                           const Escape *escapes_end) {
    uint8_t *symbols = blank_line(&copy->symbols, line.size);
    uint8_t *encoded = blank_line(&copy->encoded, line.size);
    Text text = {symbols, NULL, 0};
    copy->origins.size = 0;
    for (int32_t at = 0; at < line.size; text.size++) {
        bool is_escape = escape < escapes_end && escape->offset == base + at;
        bool is_percent = is_escape && line.symbols[at] == '%';
        PUT(&copy->origins, int32_t, at);
        symbols[text.size] = is_escape ? escape->symbol : line.symbols[at];
        encoded[text.size] = is_percent ? '%' : symbols[text.size];
        if (is_percent) text.encoded = encoded;
        at += is_escape ? escape++->size : 1;
    }
    PUT(&copy->origins, int32_t, line.size);
    return text;
}

static void find_matches(Matcher *matcher, Text text, Buffers *buffers, Buffer *matches) {
    find_longest_matches(matcher, text, &buffers->longest_in_line);
    EACH(Match, match, buffers->longest_in_line) add_match(matcher, text, *match, matches);
}

// Return the offset of the first invisible symbol or separator from `at`, or the text's size.
static int32_t first_invisible(const Table *table, Text text, int32_t at) {
    for (; at + 32 <= text.size; at += 32) { // Compilers use vectors for this loop.
        uint8_t found = 0;
        for (int i = 0; i < 32; i++) found |= is_invisible(table, text.symbols[at + i]);
        if (found) break;
    }
    while (at < text.size && !is_invisible(table, text.symbols[at])) at++;
    return at;
}

static void find_joined_matches(Matcher *matcher, Text text, Buffers *buffers) {
    Copy *copy = &buffers->joined;
    Buffer *matches = &buffers->joined_matches;
    const Table *table = matcher->table;
    uint8_t *symbols = blank_line(&copy->symbols, text.size);
    uint8_t *encoded = blank_line(&copy->encoded, text.size);
    int32_t size = 0;
    copy->origins.size = 0;
    for (int32_t at = 0; at < text.size; at++) {
        if (is_invisible(table, text.symbols[at])) continue;
        PUT(&copy->origins, int32_t, at);
        if (text.encoded) encoded[size] = text.encoded[at];
        symbols[size++] = text.symbols[at];
    }
    find_matches(matcher, (Text){symbols, text.encoded ? encoded : NULL, size}, buffers, matches);
    const int32_t *origins = copy->origins.data;
    EACH(Match, match, *matches) {
        *match = (Match){origins[match->start], origins[match->end - 1] + 1, match->rule};
    }
}

static bool starts_word(Text line, int32_t at) { return memchr(" \t\n(", line.symbols[at - 1], 4); }

// Find the matches that start at the digits of a percent escape, as in LIKE '%20.1.2.3'.
static void find_literal_matches(Matcher *matcher, Text line, int32_t base, const Escape *first,
                                 const Escape *escapes_end, Buffers *buffers) {
    uint8_t *symbols =
        memcpy(blank_line(&buffers->literal_symbols, line.size), line.symbols, line.size);
    for (const Escape *escape = first; escape < escapes_end; escape++) {
        int32_t sign = escape->offset - base;
        if (symbols[sign] == '%' && !starts_word(line, sign)) symbols[sign] = matcher->table->other;
    }
    for (const Escape *escape = first; escape < escapes_end; escape++) {
        int32_t sign = escape->offset - base, end = sign + escape->size;
        const uint8_t *written = line.symbols + sign, after = line.symbols[end];
        bool has_digits = written[0] == '%' && written[1] <= '9' && written[2] <= '9';
        bool precedes_letter_or_escape = after >= 'A' || after == '%';
        if (!has_digits || precedes_letter_or_escape) continue;
        for (int32_t start = starts_word(line, sign) ? sign : sign + 1; start <= sign + 1;
             start++) {
            Match match =
                longest_match(matcher, symbols, line.size, start, matcher->table->start_state);
            match = verified(matcher, (Text){symbols, NULL, line.size}, match);
            if (match.rule && (match.end > end || starts_word(line, sign)))
                insert_in_order(matcher, &buffers->literal_matches, match);
        }
    }
}

// Choose the entities of some kinds from all readings, at their offsets in the line as written.
static void combine(const Table *table, Buffers *buffers, Text line, Text decoded, int kinds,
                    Buffer *entities) {
    choose_entities(table, buffers->plain_matches, kinds, entities);
    if (buffers->joined_matches.size) {
        choose_entities(table, buffers->joined_matches, kinds, &buffers->added);
        add_joined(table, entities, &buffers->added, decoded, &buffers->spare);
    }
    if (decoded.symbols == line.symbols) return;
    const int32_t *origins = buffers->decoded.origins.data;
    EACH(Match, match, *entities) {
        *match = (Match){origins[match->start], origins[match->end], match->rule};
    }
    choose_entities(table, buffers->literal_matches, kinds, &buffers->added);
    add_literal(table, entities, &buffers->added, line, &buffers->spare);
}

// Replace the URLs, which are not chosen, with the chosen entities inside them.
static void search_urls(Matcher *matcher, Buffers *buffers, Text line, Text decoded) {
    const Rule *rules = matcher->table->rules;
    combine(matcher->table, buffers, line, decoded, INSIDE_URLS | LOOK_ALIKE, &buffers->inner);
    swap(&buffers->added, &buffers->entities);
    buffers->entities.size = 0;
    const Match *inner = buffers->inner.data;
    size_t next = 0, count = COUNT(buffers->inner, Match);
    EACH(Match, outer, buffers->added) {
        if (rules[outer->rule].label >= 0) insert_in_order(matcher, &buffers->entities, *outer);
        for (; next < count && inner[next].start < outer->end; next++) {
            bool is_inside = rules[outer->rule].kind == URL && inner[next].start >= outer->start;
            if (is_inside && rules[inner[next].rule].label >= 0)
                insert_in_order(matcher, &buffers->entities, inner[next]);
        }
    }
    drop_overlaps(&buffers->entities);
}

// Add the Spans of a line. Unless it has escapes, its plain matches have been found already.
// `base` is the line's offset as escapes count it, which is with the block's MARGIN.
static void scan_line(Matcher *matcher, Buffers *buffers, uint32_t number, Text line, int32_t base,
                      const Escape *escapes, const Escape *escapes_end, bool has_invisible) {
    const Table *table = matcher->table;
    Text decoded = line;
    if (escapes < escapes_end) {
        decoded = decode_escapes(&buffers->decoded, line, base, escapes, escapes_end);
        find_matches(matcher, decoded, buffers, &buffers->plain_matches);
        has_invisible = first_invisible(table, decoded, 0) < decoded.size;
    }
    if (has_invisible) find_joined_matches(matcher, decoded, buffers);
    if (decoded.encoded) find_literal_matches(matcher, line, base, escapes, escapes_end, buffers);
    combine(table, buffers, line, decoded, ~0, &buffers->entities);
    if (table->searches_urls) search_urls(matcher, buffers, line, decoded);
    EACH(Match, entity, buffers->entities) {
        Rule rule = table->rules[entity->rule];
        int32_t start = entity->start;
        // The \t of C:\Users\tom is read as an escape, but its backslashes are no part of the name.
        while (rule.kind == USER && line.symbols[start] == '\\' && start < entity->start + 4)
            start++;
        if (rule.label >= 0) PUT(&buffers->spans, Span, number, start, entity->end, rule.label);
    }
    buffers->plain_matches.size = buffers->joined_matches.size = buffers->literal_matches.size = 0;
}

// Write the Spans of what `fold` has given, and the questions of `is_opened`.
EXPORT bool scan(Buffers *buffers, const Table *table, Bytes symbols, Bytes escapes,
                 Bytes answers) {
    DECLINABLE;
    Matcher matcher = {table, (int64_t)symbols.size * STEPS_PER_BYTE, &buffers->questions, answers,
                       0};
    Text block = {symbols.data + MARGIN, NULL, symbols.size - 2 * MARGIN};
    find_longest_matches(&matcher, block, &buffers->longest_in_block);
    PUT(&buffers->longest_in_block, Match, .start = INT32_MAX);
    const Match *match = buffers->longest_in_block.data;
    const Escape *next = (const Escape *)escapes.data, *last = next + COUNT(escapes, Escape);
    for (int32_t number = 0, base = 0, invisible = -1; base < block.size; number++) {
        const uint8_t *at = block.symbols + base;
        Text line = {at, NULL, line_end(at, block.symbols + block.size) - at};
        int32_t end = base + line.size;
        const Escape *first = next;
        while (next < last && next->offset < end + MARGIN) next++;
        if (invisible < base) invisible = first_invisible(table, block, base);
        for (; match->start <= end; match++) {
            Match longest = {match->start - base, match->end - base, match->rule};
            if (first == next) add_match(&matcher, line, longest, &buffers->plain_matches);
        }
        if (buffers->plain_matches.size || first < next || invisible < end)
            scan_line(&matcher, buffers, number, line, base + MARGIN, first, next, invisible < end);
        base = end + 1;
    }
    return true;
}
