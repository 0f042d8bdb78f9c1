// A masked block as JSON Lines, as in `output/jsonl.py`. The block may be damaged.

#include "kernel.h"

#define PUT_TEXT(out, literal) put(out, literal, sizeof literal - 1)

// What is written for the entities that have one placeholder.
typedef struct {
    Bytes spelling, before_text, after_text;
} Placeholder;

static void put_number(Buffer *out, uint64_t number) {
    char digits[20], *end = digits + sizeof digits, *first = end;
    do *--first = '0' + number % 10;
    while (number /= 10);
    put(out, first, end - first);
}

// Write the character at `at` as JSON needs it, or else its first byte. Return how much was read.
static int put_special(Buffer *out, const uint8_t *at, const uint8_t *end) {
    // The last three are the breaks of `breaks.py`, which stand for newlines in a table's row.
    static const char special[] = "\"\\\b\f\r\t\xFB\xFC\xFD", letters[] = "\"\\bfrtnnn",
                      hex[] = "0123456789abcdef";
    const char *found = *at < 0x80 || *at >= 0xFB ? memchr(special, *at, sizeof special - 1) : NULL;
    if (found) return put(out, (char[]){'\\', letters[found - special]}, 2), 1;
    if (*at < ' ')
        return put(out, (char[]){'\\', 'u', '0', '0', hex[*at / 16], hex[*at % 16]}, 6), 1;
    if (end - at >= 2 && !memcmp(at, "\xC2\x85", 2)) return PUT_TEXT(out, "\\u0085"), 2;
    if (end - at >= 3 && !memcmp(at, "\xE2\x80\xA8", 3)) return PUT_TEXT(out, "\\u2028"), 3;
    if (end - at >= 3 && !memcmp(at, "\xE2\x80\xA9", 3)) return PUT_TEXT(out, "\\u2029"), 3;
    return put(out, at, 1), 1;
}

static void put_escaped(Buffer *out, const uint8_t *at, const uint8_t *end) {
    // The control characters, the quote and the backslash.
    static const ByteSet special = {{3, 3, 3 | 4, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3 | 32, 3, 3, 3}};
    while (at < end) {
        const uint8_t *stop = find(&special, at, end);
        put(out, at, stop - at);
        for (at = stop; at < end && contains(&special, *at);) at += put_special(out, at, end);
    }
}

// `table` holds the `EntityColumns`, `values` a line for each entity's text, and `placeholders`
// three lines for each Placeholder.
EXPORT bool to_jsonl(Buffer *out, Bytes masked, Bytes table, Bytes values, Bytes placeholders,
                     Bytes opening, size_t first_line) {
    DECLINABLE;
    size_t count = COUNT(table, uint32_t) / 5, row = 0;
    const uint32_t *lines = (const uint32_t *)table.data, *starts = lines + count;
    const uint32_t *ends = starts + count, *ids = ends + count, *offsets = ids + count;
    const uint8_t *at = masked.data, *end = at + masked.size, *value = values.data;
    Buffer *original = &out[1], *parts = &out[2];
    grow(out, 3 * masked.size);
    split_lines(parts, placeholders);
    for (size_t line = 0; at < end; line++) {
        const uint8_t *newline = line_end(at, end);
        put(out, opening.data, opening.size);
        put_number(out, first_line + line);
        PUT_TEXT(out, ",\"text\":\"");
        put_escaped(out, at, newline);
        PUT_TEXT(out, "\",\"entities\":[");
        original->size = 0;
        for (size_t first = row; row < count && lines[row] == line; row++) {
            if (ids[row] >= COUNT(*parts, Placeholder)) decline();
            const Placeholder *placeholder = (const Placeholder *)parts->data + ids[row];
            size_t start = offsets[row], stop = start + placeholder->spelling.size;
            if (start < (size_t)(at - masked.data) || stop > (size_t)(newline - masked.data))
                decline();
            const uint8_t *value_end = line_end(value, values.data + values.size);
            if (row > first) PUT_TEXT(out, ",");
            PUT_TEXT(out, "{\"start\":");
            put_number(out, starts[row]);
            PUT_TEXT(out, ",\"end\":");
            put_number(out, ends[row]);
            put(out, placeholder->before_text.data, placeholder->before_text.size);
            put_escaped(out, value, value_end);
            put(out, placeholder->after_text.data, placeholder->after_text.size);
            put_escaped(original, at, masked.data + start);
            put_escaped(original, value, value_end);
            at = masked.data + stop, value = value_end + 1;
        }
        PUT_TEXT(out, "],\"original\":\"");
        if (original->size) put(out, original->data, original->size);
        put_escaped(out, at, newline);
        PUT_TEXT(out, "\"}\n");
        at = newline + 1;
    }
    return row == count;
}
