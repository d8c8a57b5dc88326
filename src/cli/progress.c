#include "cli/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "cli/output.h"

constexpr int TEXT_COLUMNS = 60; /* of a line, besides its bar */
constexpr int MAX_BAR = 40;

#define RATE_SECONDS 3.0 /* how far back the rate looks, roughly */

/* The progress of the image that is under way. */
static struct meter {
    double started, sampled, rate;
    uint64_t received;
    bool reported[MAX_LAYERS];
    bool told_of_waiting;
    int live_lines; /* that the next frame draws over */
} meter;

static void update_rate(uint64_t received)
{
    double now = clock_now(), step = now - meter.sampled, span = now - meter.started;

    if (step <= 0)
        return;

    double weight = step / (span < RATE_SECONDS ? span : RATE_SECONDS + step);
    double gained = received > meter.received ? (double)(received - meter.received) : 0;
    meter.rate += (gained / step - meter.rate) * weight;
    meter.received = received;
    meter.sampled = now;
}

static void add_bar(struct buffer *frame, const char *label, uint64_t done, uint64_t size,
                    int width)
{
    int filled = size ? (int)((double)done / (double)size * width) : width;
    bool colour = wants_colour(STDERR_FILENO);

    buffer_printf(frame, "%-12.12s [%s", label, colour ? "\033[32m" : "");
    for (int i = 0; i < width; i++)
        buffer_add(frame, i < filled ? "=" : i == filled && done ? ">" : " ", 1);
    buffer_printf(frame, "%s] %6s/%-6s", colour ? "\033[0m" : "", format_size(done).text,
                  format_size(size).text);
}

static void add_live_lines(struct buffer *frame, const struct transfer *transfers, size_t count,
                           uint64_t total)
{
    struct winsize window = {};

    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);

    int width = (window.ws_col ? window.ws_col : 80) - TEXT_COLUMNS;
    width = width < 5 ? 5 : width > MAX_BAR ? MAX_BAR : width;
    /* Lines must not wrap, or the next frame would start in the wrong place. */
    buffer_printf(frame, "\033[?7l");
    for (size_t i = 0; i < count; i++) {
        enum transfer_state state = transfers[i].state;
        if (state != TRANSFER_RUNNING && state != TRANSFER_WAITING)
            continue;
        add_bar(frame, transfers[i].blob.digest.hex, transfers[i].received, transfers[i].blob.size,
                width);
        buffer_printf(frame, "%s\n", state == TRANSFER_WAITING ? "  another pull has it" : "");
        meter.live_lines++;
    }
    add_bar(frame, "total", meter.received, total, width);
    if (meter.rate >= 1) {
        long left = (long)((double)(total - meter.received) / meter.rate + 0.5);
        buffer_printf(frame, " %7s/s  %ld:%02ld left", format_size((uint64_t)meter.rate).text,
                      left / 60, left % 60);
    }
    buffer_printf(frame, "\n\033[?7h");
    meter.live_lines++;
}

static void show(const struct transfer *transfers, size_t count, bool ended, const char *present)
{
    AUTO(buffer) frame = {};
    uint64_t received = 0, total = 0;

    if (meter.started == 0)
        meter.started = meter.sampled = clock_now() - 0.1;
    if (meter.live_lines > 0)
        buffer_printf(&frame, "\033[%dA\033[J", meter.live_lines);
    meter.live_lines = 0;
    for (size_t i = 0; i < count; i++) {
        const struct transfer *transfer = &transfers[i];
        enum transfer_state state = transfer->state;

        received += transfer->received;
        total += state == TRANSFER_PRESENT ? 0 : transfer->blob.size;
        if (state == TRANSFER_WAITING && !is_live_terminal(STDERR_FILENO) &&
            clock_now() - meter.started > 2 && !meter.told_of_waiting) {
            buffer_printf(&frame, "%.12s waits for another pull\n", transfer->blob.digest.hex);
            meter.told_of_waiting = true;
        }
        if (state < TRANSFER_DONE || meter.reported[i])
            continue;
        meter.reported[i] = true;
        buffer_printf(&frame, "%.12s %s (%s)\n", transfer->blob.digest.hex,
                      state == TRANSFER_DONE ? "done" : present,
                      format_size(transfer->blob.size).text);
    }
    update_rate(received);
    if (ended)
        meter = (struct meter){};
    else if (is_live_terminal(STDERR_FILENO))
        add_live_lines(&frame, transfers, count, total);
    if (frame.size > 0)
        fputs(frame.data, stderr);
}

void show_progress(const struct transfer *transfers, size_t count, bool ended)
{
    show(transfers, count, ended, "already here");
}

void show_upload_progress(const struct transfer *transfers, size_t count, bool ended)
{
    show(transfers, count, ended, "already there");
}
