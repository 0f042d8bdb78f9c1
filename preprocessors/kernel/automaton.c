// The longest match at every start, as `rules/matching.py` finds them.
//
// A processor cannot guess where a word ends, so the loops here count in place of branching.

#include "scan.h"

enum { BATCH = 1024, CELL = 8, STRIDE = 3 };

// Write the transitions, which a table's file has as distinct chunks and the offset of each.
EXPORT void join_chunks(uint16_t *out, const uint16_t *chunks, Bytes order, size_t size) {
    EACH(const uint32_t, offset, order)
        out = (uint16_t *)memcpy(out, chunks + *offset, 2 * size) + size;
}

// Add the longest match at each start that has one. All cursors take a few steps together, as their
// loads then overlap, and then the dead ones are dropped.
static void match_batch(Matcher *matcher, Text text, const int32_t *starts, int count,
                        Buffer *matches) {
    const Table *table = matcher->table;
    const uint16_t *transitions = table->transitions;
    const int32_t width = table->width, first_accepting = table->first_accepting;
    int32_t numbers[BATCH], offsets[BATCH], states[BATCH], ends[BATCH], accepted[BATCH];
    Match found[BATCH];
    for (int i = 0; i < count; i++) {
        numbers[i] = i, offsets[i] = starts[i], states[i] = table->start_state;
        ends[i] = accepted[i] = 0;
    }
    for (int32_t step = -CONTEXT, stop = STRIDE, alive = count; alive; stop += STRIDE) {
        if ((matcher->steps_left -= alive * (stop - step)) < 0) decline();
        for (; step < stop; step++) {
            const uint8_t *symbols = text.symbols + step;
            for (int i = 0; i < alive; i++)
                states[i] = transitions[states[i] * width + symbols[offsets[i]]];
            for (int i = 0; step >= CONTEXT && i < alive; i++) {
                ends[i] = states[i] >= first_accepting ? offsets[i] + step + 1 - CONTEXT : ends[i];
                accepted[i] = states[i] >= first_accepting ? states[i] : accepted[i];
            }
        }
        int kept = 0;
        for (int i = 0; i < alive; i++) {
            int32_t number = numbers[i], offset = offsets[i], state = states[i], end = ends[i],
                    last = accepted[i];
            found[number] = (Match){offset, end, last};
            numbers[kept] = number, offsets[kept] = offset, states[kept] = state, ends[kept] = end,
            accepted[kept] = last;
            kept += (state != 0) & (offset + step < text.size + CONTEXT);
        }
        alive = kept;
    }
    for (Match *match = found; match < found + count; match++) {
        if (match->end)
            PUT(matches, Match, match->start, match->end, table->accepting_rule[match->rule]);
    }
}

// Only text near an anchor or a long word is tried. Those are found by the shift-and method: each
// place of each anchor has a bit of `partial`, which is set if the anchor has matched up to there.
void find_longest_matches(Matcher *matcher, Text text, Buffer *matches) {
    const Table table = *matcher->table;
    const uint8_t *symbols = text.symbols;
    int32_t starts[BATCH] = {0}, count = 0, start = 0;
    uint64_t partial = 0;
    matches->size = 0;
    for (int32_t cell = 0; cell < text.size; cell += CELL) {
        uint64_t seen = 0, partials[CELL];
        for (int i = 0; i < CELL; i++)
            seen |= partials[i] = partial =
                (partial << 1 | table.anchor_firsts) & table.anchor_bits[symbols[cell + i]];
        if (!(seen & table.anchor_lasts)) continue;
        unsigned anchors = 0;
        for (int i = 0; i < CELL; i++) anchors |= !!(partials[i] & table.anchor_lasts) << i;
        int32_t first = cell + __builtin_ctz(anchors), last = cell + 31 - __builtin_clz(anchors);
        int32_t reach = seen & table.long_word_last ? table.long_word_reach : table.anchor_reach;
        if (start < first - reach) start = first - reach;
        for (const uint8_t *newline;
             start < first && (newline = memchr(symbols + start, '\n', first - start));)
            start = newline + 1 - symbols;
        for (; start <= last && start < text.size; start += CELL) {
            if (count > BATCH - CELL) match_batch(matcher, text, starts, count, matches), count = 0;
            bool can_start[CELL];
            for (int i = 0; i < CELL; i++)
                can_start[i] =
                    table.can_start[symbols[start + i - 1] * table.width + symbols[start + i]];
            for (int i = 0; i < CELL; i++) starts[count] = start + i, count += can_start[i];
        }
    }
    match_batch(matcher, text, starts, count, matches);
}
