// What the scanner's files share. `rules/kernel_scanner.py` fills the table.

#include "kernel.h"

enum { CONTEXT = 2, FOLD_CHUNK = 32 }; // As in `rules/kernel_scanner.py`.
enum { MARGIN = 16 };
// A rule's kind and its flags, as in `rules/kernel_scanner.py`.
enum { LOOK_ALIKE = 1, NUMBER = 2, URL = 4, INSIDE_URLS = 8, USER = 16, OTHER_LABEL = 32 };
enum { CUED = 1, INCLUDED = 2, LUHN = 4, MOD_97 = 8 };

typedef struct {
    uint16_t value_state; // For a cue, the state in which its value begins.
    uint8_t kind, flags;
    int32_t label; // Negative if it is not chosen.
} Rule;

typedef struct {
    // A code point's symbol is in the chunk at `folds_order[code / FOLD_CHUNK]`.
    const uint8_t *folds_chunks;
    const uint32_t *folds_order;
    const uint16_t *transitions;               // By state and symbol. State 0 is dead.
    const uint8_t *can_start, *accepting_rule; // By two symbols in a row, and by state.
    const Rule *rules;
    const ByteSet *escape_signs;
    const char *url_closers; // What ends markup around a URL, each with a NUL after it.
    // An anchor is a few symbols, and each match has one. Each place of each anchor has a bit.
    // These are the places that each symbol fits, and the first and last ones. The last anchor is a
    // long word.
    const uint64_t *anchor_bits;
    uint64_t anchor_firsts, anchor_lasts, long_word_last;
    int32_t anchor_reach, long_word_reach, cue_reach; // How far before those a match may start.
    int32_t width;                                    // The number of symbols.
    int32_t start_state, start_state_without_checksums, first_accepting;
    int32_t invisible, separator, other; // Symbols of `helpers/alphabet.py`.
    int32_t searches_urls;               // Whether the chosen labels are sought inside URLs.
} Table;

typedef struct {
    int32_t start, end, rule;
} Match;

// One reading of a line. MARGIN symbols before it and after it can be read too.
typedef struct {
    const uint8_t *symbols;
    const uint8_t *encoded; // The same with a % for each percent escape, or NULL if it has none.
    int32_t size;
} Text;

typedef struct {
    const Table *table;
    int64_t steps_left;
    Buffer *questions; // This and the next two are for `is_opened`.
    Bytes answers;
    size_t asked;
} Matcher;

// automaton.c
void find_longest_matches(Matcher *matcher, Text text, Buffer *matches);

// match.c
Match longest_match(Matcher *matcher, const uint8_t *symbols, int32_t size, int32_t start,
                    int32_t state);
Match verified(Matcher *matcher, Text text, Match match);
void add_match(Matcher *matcher, Text text, Match longest, Buffer *matches);
void insert_in_order(Matcher *matcher, Buffer *matches, Match match);

// overlaps.c
const Match *covering(Buffer matches, int32_t offset);
void drop_overlaps(Buffer *matches);
void choose_entities(const Table *table, Buffer matches, int kinds, Buffer *entities);
void add_joined(const Table *table, Buffer *plain, Buffer *joined, Text text, Buffer *spare);
void add_literal(const Table *table, Buffer *decoded, Buffer *literal, Text text, Buffer *spare);
