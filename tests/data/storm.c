/* Makes trapped calls under a 1 kHz timer whose handler does not ask for restarts.
   An interrupted call shows as EINTR, and one that ran twice as EEXIST or ENOENT. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t has_ticked = 1;

static void tick(int signal) { has_ticked = signal; }

/* Not periodic, since an emulated machine takes longer than that to deliver one signal. */
static int rearm(void) {
    if (!has_ticked) return 0;
    has_ticked = 0;
    return setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 1000}}, NULL);
}

static int fail(const char *what) {
    perror(what);
    return 1;
}

int main(void) {
    /* A signal that is ignored must not end a wait either. */
    struct epoll_event event;
    if (fork() == 0) return usleep(20000);
    if (epoll_wait(epoll_create1(0), &event, 1, 200) != 0) return fail("epoll_wait");

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL);
    for (int round = 0; round < 2000; round++) {
        int file = rearm() ? -1 : open("a", O_WRONLY | O_CREAT | O_EXCL, 0644);
        if (file < 0 || close(file) || rearm() || mkdir("d", 0755) || rearm() || rename("a", "d/a") ||
            rearm() || chmod("d/a", 0600) || rearm() || unlink("d/a") || rearm() || rmdir("d"))
            return fail("a trapped call");
    }
    return 0;
}
