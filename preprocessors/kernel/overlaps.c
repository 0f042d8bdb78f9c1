// Overlap resolution within a line, as in `rules/scanner.py`, which gives the reasons.

#include "scan.h"

static bool is_number(const Table *table, const Match *match) {
    return table->rules[match->rule].kind == NUMBER;
}

static bool is_visible(const Table *table, uint8_t symbol) {
    return symbol > ' ' && symbol != table->invisible;
}

// Return the match that covers an offset, or NULL. The matches must be sorted and disjoint.
const Match *covering(Buffer matches, int32_t offset) {
    const Match *rows = matches.data;
    size_t low = 0, high = COUNT(matches, Match);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (offset < rows[middle].start) high = middle;
        else if (offset >= rows[middle].end) low = middle + 1;
        else return &rows[middle];
    }
    return NULL;
}

// Keep what a left-to-right pass keeps. It drops empty matches, so `end = 0` marks one to go.
void drop_overlaps(Buffer *matches) {
    Match *kept = matches->data;
    size_t count = 0;
    EACH(Match, match, *matches) {
        int32_t covered = count ? kept[count - 1].end : 0;
        if (covered <= match->start && match->start < match->end) kept[count++] = *match;
    }
    matches->size = count * sizeof(Match);
}

// Resolve the overlaps among one reading's matches of some kinds, and drop the look-alikes.
void choose_entities(const Table *table, Buffer matches, int kinds, Buffer *entities) {
    entities->size = 0;
    EACH(Match, match, matches) {
        if (table->rules[match->rule].kind & kinds) put(entities, match, sizeof *match);
    }
    Match *rows = entities->data, *other = NULL;
    for (size_t i = COUNT(*entities, Match); i--;) {
        if (!is_number(table, &rows[i])) other = &rows[i];
        else if (other && other->start < rows[i].end && rows[i].end < other->end)
            rows[i].end = other->start - 1;
    }
    drop_overlaps(entities);
    EACH(Match, match, *entities) {
        if (table->rules[match->rule].kind == LOOK_ALIKE) match->end = 0;
    }
    drop_overlaps(entities);
}

// Make `others` cover `preferred` too. Of two that overlap, the later keeps only its rest.
static void unite(const Table *table, Buffer *others, Buffer preferred, Text text, Buffer *spare) {
    const Match *a = preferred.data, *b = others->data;
    size_t a_left = COUNT(preferred, Match), b_left = COUNT(*others, Match);
    spare->size = 0;
    for (int32_t covered = 0; a_left || b_left;) {
        bool takes_a =
            !b_left || (a_left && (a->start == b->start ? a->end >= b->end : a->start < b->start));
        Match match = takes_a ? (a_left--, *a++) : (b_left--, *b++);
        if (match.end <= covered) continue;
        if (match.start < covered) {
            int32_t at = covered;
            while (at < match.end && !is_visible(table, text.symbols[at])) at++;
            match.start = at < match.end ? at : covered;
        }
        put(spare, &match, sizeof match);
        covered = match.end;
    }
    swap(others, spare);
}

// Tell whether a joined entity masks more than the plain ones, or else is no worse a reading.
static bool improves(const Table *table, const Match *joined, Buffer plain, Text text) {
    bool swallows_entity = false, has_separator = false;
    for (int32_t at = joined->start; at < joined->end; at++) {
        const Match *other = covering(plain, at);
        if (!other && is_visible(table, text.symbols[at])) return true;
        swallows_entity |= other && other->start == at && !is_number(table, other);
        has_separator |= text.symbols[at] == table->separator;
    }
    const Match *next = covering(plain, joined->end);
    bool splits_entity = next && next->start < joined->end;
    int doubts = swallows_entity + has_separator + is_number(table, joined);
    return !splits_entity && doubts < 2;
}

void add_joined(const Table *table, Buffer *plain, Buffer *joined, Text text, Buffer *spare) {
    EACH(Match, match, *joined) {
        if (!improves(table, match, *plain, text)) match->end = 0;
    }
    drop_overlaps(joined);
    unite(table, plain, *joined, text, spare);
}

void add_literal(const Table *table, Buffer *decoded, Buffer *literal, Text text, Buffer *spare) {
    EACH(Match, match, *literal) {
        const Match *other = covering(*decoded, match->end - 1);
        if (is_number(table, match) && other && !is_number(table, other)) match->end = 0;
    }
    drop_overlaps(literal);
    EACH(Match, match, *decoded) {
        const Match *other = covering(*literal, match->start + 1);
        if (other && other == covering(*literal, match->end - 1)) match->end = 0;
    }
    drop_overlaps(decoded);
    unite(table, decoded, *literal, text, spare);
}
