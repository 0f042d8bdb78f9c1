// What the kernel's files share: byte strings, buffers, and the way to decline a call.
//
// The kernel does the usual cases of Python code that is named at the top of each file, and must
// give the same bytes. Whatever is rare, slow or damaged it declines, and Python then does that.

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSSE3__
#include <tmmintrin.h>
#endif

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "side files are little-endian");

#define EXPORT __attribute__((visibility("default")))

// An exported function starts with DECLINABLE. `decline` makes it return false, from any depth.
extern _Thread_local jmp_buf declined;
#define DECLINABLE                                                                                 \
    if (setjmp(declined)) return false
_Noreturn void decline(void);

// How many steps a call may take for each byte of its text. This keeps time linear.
enum { STEPS_PER_BYTE = 64 };

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

// A growing array. Python passes each call BUFFERS empty ones, and frees them afterwards.
typedef struct {
    void *data;
    size_t size, capacity; // in bytes
} Buffer;
enum { BUFFERS = 20 };

// Offsets count the characters of a line.
typedef struct {
    uint32_t line, start, end, label;
} Span;

#define COUNT(array, Type) ((array).size / sizeof(Type))
#define EACH(Type, item, array)                                                                    \
    for (Type *item = (Type *)(array).data, *item##_end = item ? item + COUNT(array, Type) : NULL; \
         item != item##_end; item++)
#define PUT(buffer, Type, ...) (*(Type *)extend(buffer, sizeof(Type)) = (Type){__VA_ARGS__})

void grow(Buffer *buffer, size_t more);

// Add `size` bytes to a buffer, and return them. Earlier pointers into it become invalid.
static inline void *extend(Buffer *buffer, size_t size) {
    if (size >= buffer->capacity - buffer->size) grow(buffer, size);
    buffer->size += size;
    return (uint8_t *)buffer->data + buffer->size - size;
}

static inline void put(Buffer *buffer, const void *data, size_t size) {
    memcpy(extend(buffer, size), data, size);
}

static inline void swap(Buffer *one, Buffer *other) {
    Buffer held = *one;
    *one = *other, *other = held;
}

// Return the newline that ends a line.
static inline const uint8_t *line_end(const uint8_t *line, const uint8_t *end) {
    const uint8_t *newline = memchr(line, '\n', end - line);
    if (!newline) decline();
    return newline;
}

// Add each line of a text to a buffer of Bytes, without its newline.
void split_lines(Buffer *lines, Bytes text);

// A set of bytes: all outside ASCII, and each `byte` with bit `byte / 16` in `rows[byte % 16]`.
typedef struct {
    uint8_t rows[16];
} ByteSet;

static inline bool contains(const ByteSet *set, uint8_t byte) {
    return byte >= 0x80 || set->rows[byte % 16] >> byte / 16 & 1;
}

// Return the first byte that is in a set, or `end`.
static inline const uint8_t *find(const ByteSet *set, const uint8_t *at, const uint8_t *end) {
#ifdef __SSSE3__
    __m128i rows = _mm_loadu_si128((const __m128i *)set),
            bits = _mm_set1_epi64x(0x8040201008040201);
    for (; end - at >= 16; at += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        __m128i bit = _mm_shuffle_epi8(bits, _mm_srli_epi16(bytes, 4) & _mm_set1_epi8(15));
        __m128i members = _mm_cmpeq_epi8(_mm_shuffle_epi8(rows, bytes) & bit, bit);
        int found = _mm_movemask_epi8(members | bytes);
        if (found) return at + __builtin_ctz(found);
    }
#endif
    while (at < end && !contains(set, *at)) at++;
    return at;
}
