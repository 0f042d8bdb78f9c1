// From spans to masked text, as in `masking/mask.py` and `masking/mask.py`.

#include "kernel.h"

// Where an entity's bytes are in its block.
typedef struct {
    uint32_t start, end;
} Range;

// Write disjoint spans that cover those of two extractors, each labelled as the longest in it.
// `second_labels` renumbers the labels of the second, so that they fit with those of the first.
EXPORT bool merge(Buffer *out, Bytes first, Bytes second, Bytes second_labels) {
    DECLINABLE;
    const Span *a = (const Span *)first.data, *a_end = a + COUNT(first, Span);
    const Span *b = (const Span *)second.data, *b_end = b + COUNT(second, Span);
    Span *merged = NULL;
    for (int64_t best = 0; a < a_end || b < b_end;) {
        bool takes_a =
            b == b_end ||
            (a < a_end && (a->line == b->line ? a->start <= b->start : a->line < b->line));
        Span span = takes_a ? *a++ : *b++;
        if (!takes_a) span.label = second_labels.data[span.label];
        int64_t rank = 2 * (int64_t)(span.end - span.start) + takes_a;
        if (!merged || span.line != merged->line || span.start >= merged->end) {
            *(merged = extend(out, sizeof span)) = span;
            best = rank;
        }
        if (rank > best) merged->label = span.label, best = rank;
        if (span.end > merged->end) merged->end = span.end;
    }
    return true;
}

// Return where a line goes on after some characters.
static const uint8_t *skip(const uint8_t *at, const uint8_t *newline, int64_t characters) {
    for (; characters > 0 && at < newline; characters--) {
        do at++;
        while ((*at & 0xC0) == 0x80);
    }
    if (characters) decline();
    return at;
}

// Write each entity's Range, their bytes with a newline after each, and the lines that have both an
// entity and one of the `telltales`, or with none of those, all lines that have an entity.
EXPORT bool locate(Buffer *out, Bytes text, Bytes spans, Bytes telltales) {
    DECLINABLE;
    Buffer *ranges = &out[0], *values = &out[1], *suspects = &out[2];
    const uint8_t *at = NULL, *next_line = text.data, *end = text.data + text.size;
    uint32_t lines_begun = 0, offset = 0;
    EACH(const Span, span, spans) {
        for (; lines_begun <= span->line; lines_begun++, offset = 0) {
            at = next_line;
            next_line = line_end(at, end) + 1;
            if (lines_begun < span->line) continue;
            bool is_suspect = !telltales.size;
            EACH(const uint8_t, byte, telltales) is_suspect |= !!memchr(at, *byte, next_line - at);
            if (is_suspect) put(suspects, at, next_line - at);
        }
        if (span->line + 1 != lines_begun) decline();
        const uint8_t *start = skip(at, next_line - 1, (int64_t)span->start - offset);
        at = skip(start, next_line - 1, (int64_t)span->end - span->start);
        offset = span->end;
        PUT(ranges, Range, start - text.data, at - text.data);
        put(values, start, at - start);
        put(values, "\n", 1);
    }
    return true;
}

// Write the spans with an index into the codes in place of each label, and then the codes in use,
// in order. A code is `n * labels + label`, where n counts a line's distinct values of that label.
EXPORT bool number(Buffer *out, Bytes text, Bytes located, Bytes ranges, size_t labels,
                   size_t numbered) {
    DECLINABLE;
    size_t count = COUNT(located, Span), most = 0;
    int64_t steps_left = (int64_t)text.size * STEPS_PER_BYTE;
    const Range *range = (const Range *)ranges.data;
    Buffer *codes_in_use = &out[1], *scratch = &out[2];
    Span *spans = memcpy(extend(out, located.size), located.data, located.size);
    uint32_t *n = extend(&scratch[0], count * sizeof *n);
    for (size_t i = 0, first = 0; i < count; i++) {
        uint32_t size = range[i].end - range[i].start;
        if (spans[i].line != spans[first].line) first = i;
        if ((steps_left -= i - first) < 0) decline();
        n[i] = numbered ? 1 : 0;
        // Values 1, 2, 3 and so on first appear in that order, so compare with each in turn.
        for (size_t j = first; numbered && j < i; j++) {
            if (spans[j].label != spans[i].label || n[j] < n[i]) continue;
            if (range[j].end - range[j].start == size &&
                !memcmp(text.data + range[j].start, text.data + range[i].start, size))
                break;
            n[i]++;
        }
        if (n[i] > most) most = n[i];
    }
    size_t codes = (most + 1) * labels;
    uint32_t *index = memset(extend(&scratch[1], codes * sizeof *index), 0, codes * sizeof *index);
    for (size_t i = 0; i < count; i++) index[n[i] * labels + spans[i].label] = true;
    for (size_t code = 0; code < codes; code++) {
        if (!index[code]) continue;
        index[code] = COUNT(*codes_in_use, uint32_t);
        PUT(codes_in_use, uint32_t, code);
    }
    for (size_t i = 0; i < count; i++) spans[i].label = index[n[i] * labels + spans[i].label];
    return true;
}

// Write the masked text, and its `EntityColumns`. A span's label is the number of a line of
// `placeholders`.
EXPORT bool substitute(Buffer *out, Bytes text, Bytes spans, Bytes ranges, Bytes placeholders) {
    DECLINABLE;
    size_t count = COUNT(spans, Span), done = 0;
    Buffer *masked = &out[0], *spellings = &out[2];
    uint32_t *column = extend(&out[1], 5 * count * sizeof *column);
    const Range *range = (const Range *)ranges.data;
    grow(masked, text.size + text.size / 8);
    split_lines(spellings, placeholders);
    EACH(const Span, span, spans) {
        if (span->label >= COUNT(*spellings, Bytes)) decline();
        Bytes placeholder = ((const Bytes *)spellings->data)[span->label];
        put(masked, text.data + done, range->start - done);
        uint32_t row[] = {span->line, span->start, span->end, span->label, masked->size};
        for (int i = 0; i < 5; i++) column[i * count] = row[i];
        put(masked, placeholder.data, placeholder.size);
        done = range++->end;
        column++;
    }
    put(masked, text.data + done, text.size - done);
    return true;
}

// Write spans as `dump_rows` in `stages/adapters.py` does, before it compresses them.
EXPORT bool dump_spans(Buffer *out, Bytes spans) {
    DECLINABLE;
    size_t count = COUNT(spans, Span), line = 0;
    uint8_t *column = extend(out, spans.size);
    EACH(const Span, span, spans) {
        uint32_t row[] = {span->line - line, span->start, span->end - span->start, span->label};
        for (int byte = 0; byte < 4; byte++) { // Each byte of each field has a column.
            for (int field = 0; field < 4; field++)
                column[(4 * byte + field) * count] = row[field] >> 8 * byte;
        }
        line = span->line;
        column++;
    }
    return true;
}
