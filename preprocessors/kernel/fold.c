// Checking UTF-8, and folding it to symbols as `rules/matching.py` does.

#include "scan.h"

// Return the code point of several bytes at `*at`, and move past it. Declines bad UTF-8.
static inline uint32_t decode(const uint8_t **at, const uint8_t *end) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    uint32_t lead = *(*at)++;
    int extra = 1 + (lead >= 0xE0) + (lead >= 0xF0);
    if (lead < 0xC0 || lead > 0xF4 || end - *at < extra) decline();
    uint32_t code = lead & 0x3F >> extra;
    for (int i = 0; i < extra; i++) {
        if ((**at & 0xC0) != 0x80) decline();
        code = code << 6 | (*(*at)++ & 0x3F);
    }
    if (code < least[extra] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) decline();
    return code;
}

EXPORT bool is_utf8(Bytes text) {
    DECLINABLE;
    const ByteSet not_ascii = {0};
    const uint8_t *at = text.data, *end = at + text.size;
    while ((at = find(&not_ascii, at, end)) < end) {
        while (at < end && *at >= 0x80) decode(&at, end);
    }
    return true;
}

// Write the symbols between MARGIN newlines, and the offset of each that may start an escape.
EXPORT bool fold(Buffer *out, const Table *table, Bytes text) {
    DECLINABLE;
    uint8_t *symbols = extend(&out[0], text.size + 2 * MARGIN);
    const uint8_t *at = text.data, *end = at + text.size;
    size_t size = MARGIN;
    while (at < end) {
        if (!contains(table->escape_signs, *at)) {
            size_t plain = find(table->escape_signs, at, end) - at;
            memcpy(symbols + size, at, plain);
            size += plain, at += plain;
            continue;
        }
        uint32_t code = *at < 0x80 ? *at++ : decode(&at, end);
        uint8_t symbol =
            table->folds_chunks[table->folds_order[code / FOLD_CHUNK] + code % FOLD_CHUNK];
        bool stands_alone = symbol > ' ' && symbol < 0x7F && at < end && *at == ' '; // as in 5% of
        if (symbol < 0x80 && contains(table->escape_signs, symbol) && !stands_alone)
            PUT(&out[1], uint32_t, size);
        symbols[size++] = symbol;
    }
    memset(symbols, '\n', MARGIN);
    memset(symbols + size, '\n', MARGIN);
    out[0].size = size + MARGIN;
    return true;
}
