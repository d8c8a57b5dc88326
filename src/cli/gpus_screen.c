#include "cli/gpus_screen.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "cli/gpus_text.h"
#include "cli/output.h"

/* The other screen, with no cursor and no wrapping. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

enum style {
    PLAIN = 0,
    BOLD = 1,
    FAINT = 2,
    RED = 31,
    GREEN = 32,
    YELLOW = 33,
    CYAN = 36
};

/* Text is cut at the right edge, and lines at the bottom. */
struct frame {
    struct buffer text;
    int columns, rows, column, row;
    bool has_colour;
};

static void frame_clear(struct frame *frame)
{
    buffer_clear(&frame->text);
}

/* Each character is taken to be one column wide. A `width` of 0 is the text's own. */
static void put(struct frame *frame, enum style style, int width, const char *text)
{
    autofree char *safe = make_printable(xstrdup(text));
    int end =
        width && frame->column + width < frame->columns ? frame->column + width : frame->columns;

    if (frame->row >= frame->rows)
        return;
    if (frame->has_colour && style)
        buffer_printf(&frame->text, "\033[%dm", style);
    for (const char *c = safe; *c && ((*c & 0xc0) == 0x80 || frame->column < end); c++) {
        frame->column += (*c & 0xc0) != 0x80;
        buffer_add(&frame->text, *c == '\n' || *c == '\t' ? " " : c, 1);
    }
    for (; width && frame->column < end; frame->column++)
        buffer_add(&frame->text, " ", 1);
    if (frame->has_colour && style)
        buffer_printf(&frame->text, "\033[m");
}

static void put_right(struct frame *frame, int width, const char *text)
{
    autofree char *padded = xasprintf("%*s", width, text);

    put(frame, PLAIN, 0, padded);
}

/* Erasing from the last column would take its character too. */
static void end_line(struct frame *frame)
{
    if (frame->row < frame->rows)
        buffer_printf(&frame->text, "%s%s", frame->column < frame->columns ? "\033[K" : "",
                      frame->row + 1 < frame->rows ? "\r\n" : "");
    frame->row++;
    frame->column = 0;
}

static void put_bar(struct frame *frame, int width, int64_t part, int64_t whole)
{
    int filled = part <= 0 || whole <= 0 ? 0 : (int)((part * width + whole / 2) / whole);
    enum style style = 10 * part >= 9 * whole ? RED : 10 * part >= 6 * whole ? YELLOW : GREEN;
    AUTO(buffer) full = {};
    AUTO(buffer) empty = {};

    for (int i = 0; i < width; i++)
        buffer_printf(i < filled ? &full : &empty, i < filled ? "█" : "░");
    put(frame, style, 0, full.size ? full.data : "");
    put(frame, FAINT, 0, empty.size ? empty.data : "");
}

static void put_history(struct frame *frame, int width, const int8_t loads[HISTORY])
{
    static const char *const steps[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    AUTO(buffer) text = {};

    for (int i = width < HISTORY ? HISTORY - width : 0; i < HISTORY; i++)
        buffer_printf(&text, "%s", loads[i] < 0 ? " " : steps[(loads[i] * 7 + 50) / 100]);
    put(frame, CYAN, 0, text.size ? text.data : "");
}

static int bar_width(const struct frame *frame)
{
    return frame->columns < 60 ? 4 : frame->columns / 7;
}

static void put_memory(struct frame *frame, json_object *gpu)
{
    put(frame, FAINT, 0, "  mem ");
    put_bar(frame, bar_width(frame), json_get_int(gpu, "memoryUsed", 0),
            json_get_int(gpu, "memoryTotal", 0));
    put_right(frame, 18, format_memory(gpu).text);
}

static void put_claim(struct frame *frame, json_object *gpu)
{
    autofree char *claim = format_claim(gpu);

    put(frame, FAINT, 0, *claim && frame->columns >= 100 ? "  claimed by " : "  ");
    put(frame, YELLOW, 0, claim);
    end_line(frame);
}

static void draw_gpu(struct frame *frame, json_object *gpu, size_t index,
                     const int8_t loads[HISTORY])
{
    json_object *instances = json_get(gpu, "instances", json_type_array);
    autofree char *number = xasprintf("%zu", index);

    put(frame, BOLD, 3, number);
    put(frame, BOLD, frame->columns >= 100 ? 44 : 24, known_text(gpu, "name"));
    put_right(frame, 8, format_temperature(gpu).text);
    put_right(frame, 11, format_power(gpu).text);
    put_right(frame, 12, format_link(gpu).text);
    put_claim(frame, gpu);

    put(frame, FAINT, 0, "   load ");
    put_bar(frame, bar_width(frame), json_get_int(gpu, "load", 0), 100);
    put_right(frame, 5, format_load(gpu).text);
    put(frame, PLAIN, 0, " ");
    put_history(frame, frame->columns - frame->column - bar_width(frame) - 24, loads);
    put_memory(frame, gpu);
    end_line(frame);
    for (size_t i = 0; i < json_length(instances); i++) {
        json_object *instance = json_object_array_get_idx(instances, i);
        const char *name = known_text(instance, "name");
        autofree char *title =
            xasprintf("   %zu:%zu %s", index, i, strstr(name, "MIG") ? strstr(name, "MIG") : name);

        put(frame, PLAIN, 21, title);
        put_memory(frame, instance);
        put_claim(frame, instance);
    }
}

static void draw_processes(struct frame *frame, json_object *gpus)
{
    AUTO(strlist) cells = {};
    int widths[PROCESS_COLUMNS] = {}, widest = frame->columns / 5;

    list_processes(gpus, &cells);
    for (size_t i = 0; i < cells.count; i++)
        if ((int)strlen(cells.items[i]) > widths[i % PROCESS_COLUMNS])
            widths[i % PROCESS_COLUMNS] = (int)strlen(cells.items[i]);
    for (size_t row = 0, rows = cells.count / PROCESS_COLUMNS; row < rows; row++) {
        autofree char *more = xasprintf("and %zu more processes", rows - row - (row == 0));

        if (frame->row == frame->rows - 1 && row + 1 < rows)
            return put(frame, FAINT, 0, more), end_line(frame);
        for (size_t i = 0; i < PROCESS_COLUMNS; i++) {
            int width = i + 1 == PROCESS_COLUMNS ? 0 : widths[i] < widest ? widths[i] : widest;

            put(frame, row ? PLAIN : BOLD, width, cells.items[row * PROCESS_COLUMNS + i]);
            put(frame, PLAIN, 0, width ? "  " : "");
        }
        end_line(frame);
    }
}

static void draw(const struct screen *screen, json_object *status)
{
    json_object *gpus = json_get(status, "gpus", json_type_array);
    autofree char *versions = xasprintf("   driver %s, CUDA %s", known_text(status, "driver"),
                                        known_text(status, "cuda"));
    struct winsize size = {};

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);

    AUTO(frame)
    frame = {.columns = size.ws_col ? size.ws_col : 80,
             size.ws_row ? size.ws_row : 24,
             .has_colour = wants_colour(STDOUT_FILENO)};
    put(&frame, BOLD, 0, "gpubox gpus");
    put(&frame, PLAIN, frame.columns > 40 ? frame.columns - frame.column - 7 : 0, versions);
    put(&frame, FAINT, 0, "q quits");
    end_line(&frame);
    for (size_t i = 0; i < json_length(gpus); i++)
        draw_gpu(&frame, json_object_array_get_idx(gpus, i), i, screen->loads[i]);
    end_line(&frame);
    draw_processes(&frame, gpus);
    printf("\033[H%s%s", frame.text.data, frame.row < frame.rows ? "\033[J" : "");
    fflush(stdout);
}

static void take_terminal(struct screen *screen)
{
    if ((screen->has_keys = tcgetattr(STDIN_FILENO, &screen->cooked) == 0)) {
        struct termios keys = screen->cooked;

        keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    }
    fputs(ENTER, stdout);
}

static void give_terminal_back(const struct screen *screen)
{
    fputs(LEAVE, stdout);
    fflush(stdout);
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->cooked);
}

void screen_open(struct screen *screen)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < LENGTH(numbers); i++)
        sigaddset(&set, numbers[i]);
    sigprocmask(SIG_BLOCK, &set, nullptr);
    screen->signals = signalfd(-1, &set, SFD_CLOEXEC);
    screen->is_open = true;
    memset(screen->loads, -1, sizeof screen->loads);
    take_terminal(screen);
}

/* Returns false for one that asks us to end. */
static bool heed_signal(struct screen *screen)
{
    struct signalfd_siginfo signal = {};

    if (read(screen->signals, &signal, sizeof signal) > 0 && signal.ssi_signo == SIGTSTP) {
        give_terminal_back(screen);
        raise(SIGSTOP);
        take_terminal(screen);
    }
    return signal.ssi_signo == SIGTSTP || signal.ssi_signo == SIGWINCH;
}

bool screen_show(struct screen *screen, json_object *status, double seconds)
{
    json_object *gpus = json_get(status, "gpus", json_type_array);
    double end = clock_now() + seconds;
    char key;

    for (size_t i = 0; i < json_length(gpus); i++) {
        int64_t load = json_get_int(json_object_array_get_idx(gpus, i), "load", -1);

        memmove(screen->loads[i], screen->loads[i] + 1, HISTORY - 1);
        screen->loads[i][HISTORY - 1] = (int8_t)(load > 100 ? 100 : load);
    }
    for (double left; (left = end - clock_now()) > 0;) {
        struct pollfd events[] = {{screen->signals, POLLIN},
                                  {screen->has_keys ? STDIN_FILENO : -1, POLLIN}};

        draw(screen, status);
        poll(events, LENGTH(events), (int)(left * 1000) + 1);
        if ((events[0].revents && !heed_signal(screen)) ||
            (events[1].revents && (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q')))
            return false;
    }
    return true;
}

void screen_clear(struct screen *screen)
{
    if (!screen->is_open)
        return;
    give_terminal_back(screen);
    close_fd(&screen->signals);
}
