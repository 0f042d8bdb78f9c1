// Growing and freeing buffers, and declining a call.

#include "kernel.h"

_Thread_local jmp_buf declined;

_Noreturn void decline(void) { longjmp(declined, 1); }

void grow(Buffer *buffer, size_t more) {
    size_t capacity = buffer->size * 2 + more + 1;
    void *data = capacity <= INT32_MAX ? realloc(buffer->data, capacity) : NULL;
    if (!data) decline();
    buffer->data = data;
    buffer->capacity = capacity;
}

EXPORT void release(Buffer *buffers) {
    for (int i = 0; i < BUFFERS; i++) free(buffers[i].data);
}
