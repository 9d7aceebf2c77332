/* Makes trapped calls under a 1 kHz timer whose handler does not ask for restarts.
   An interrupted call shows as EINTR, and one that ran twice as EEXIST or ENOENT. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static void tick(int signal) { (void)signal; }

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
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (int round = 0; round < 2000; round++) {
        int file = open("a", O_WRONLY | O_CREAT | O_EXCL, 0644);
        if (file < 0 || close(file) || mkdir("d", 0755) || rename("a", "d/a") || chmod("d/a", 0600) ||
            unlink("d/a") || rmdir("d"))
            return fail("a trapped call");
    }
    return 0;
}
