/* What the stand-ins for Windows' and macOS's libraries share. Each call reads the file named by STAND_IN_SCRIPT, whose
   lines are "KEY=VALUE". The key "fault FUNCTION" makes that function refuse, hang or crash. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The value of a key, or NULL. It lasts until the next call. */
static const char *text(const char *format, ...) {
    static char line[2048];
    char key[256];
    va_list arguments;
    va_start(arguments, format);
    size_t length = vsnprintf(key, sizeof key, format, arguments);
    va_end(arguments);
    FILE *file = fopen(getenv("STAND_IN_SCRIPT"), "r");
    const char *found = NULL;
    while (file && !found && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\r\n")] = 0;
        if (!strncmp(line, key, length) && line[length] == '=') found = line + length + 1;
    }
    if (file) fclose(file);
    return found;
}

static uint64_t whole(const char *value) { return value ? strtoull(value, NULL, 10) : 0; }
#define number(...) whole(text(__VA_ARGS__))

static int refuses(const char *function) {
    const char *fault = text("fault %s", function);
    if (fault && !strcmp(fault, "hang")) {
        /* Tells the test that the call has begun. */
        char mark[1024];
        snprintf(mark, sizeof mark, "%s.hanging", getenv("STAND_IN_SCRIPT"));
        fclose(fopen(mark, "w"));
        for (;;) sleep(1);
    }
    if (fault && !strcmp(fault, "crash")) *(volatile int *)8 = 0;
    if (fault && !strcmp(fault, "exit")) _exit(3);
    return fault != NULL;
}
#define REFUSES refuses(__func__)
