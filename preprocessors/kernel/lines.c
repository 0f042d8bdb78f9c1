// Counting and hashing lines, and cutting them into blocks as `sources/lines.py` does.

#include "kernel.h"

// XXH3_64bits, of the library that Python's xxhash package has loaded.
typedef uint64_t Hash(const void *data, size_t size);

EXPORT size_t count_lines(Bytes text) {
    size_t count = 0, at = 0;
    for (; at + 128 <= text.size; at += 128) {
        uint8_t part = 0; // With a narrow sum, compilers use vectors.
        for (int i = 0; i < 128; i++) part += text.data[at + i] == '\n';
        count += part;
    }
    for (; at < text.size; at++) count += text.data[at] == '\n';
    return count;
}

void split_lines(Buffer *lines, Bytes text) {
    for (const uint8_t *at = text.data, *end = at + text.size, *newline; at < end;
         at = newline + 1) {
        newline = line_end(at, end);
        PUT(lines, Bytes, at, newline - at);
    }
}

EXPORT bool hash_lines(Buffer *out, Hash *hash, Bytes text) {
    DECLINABLE;
    split_lines(&out[1], text);
    EACH(Bytes, line, out[1]) PUT(out, uint64_t, hash(line->data, line->size));
    return true;
}

// Write where the first line ends whose hash, modulo `spacing`, is less than its size, or the last.
EXPORT bool find_cut(Buffer *out, Hash *hash, Bytes text, size_t spacing) {
    DECLINABLE;
    size_t cut = 0;
    while (cut < text.size) {
        const uint8_t *line = text.data + cut;
        size_t size = line_end(line, text.data + text.size) + 1 - line;
        cut += size;
        if (hash(line, size) % spacing < size) break;
    }
    PUT(out, uint64_t, cut);
    return true;
}
