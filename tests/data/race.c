/* Races the broker and the exec gate: one thread rewrites a path, a link and an argument
   while the other uses them. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char path[] = "opened";
static volatile char *argument;

static void *rewrite(void *unused) {
    for (unsigned turn = 0;; turn++) {
        for (int i = 0; i < 6; i++) ((volatile char *)path)[i] = (turn & 1 ? "opened" : "locked")[i];
        *(volatile int *)argument = *(const int *)(turn & 1 ? "good" : "evil");
        for (volatile int pause = 0; pause < 300; pause++) {}
    }
    return unused;
}

static void *relink(void *unused) {
    for (unsigned turn = 0;; turn++) {
        if (symlink(turn & 1 ? "opened" : "locked", "next") != 0) unlink("next");
        rename("next", "link");
    }
    return unused;
}

int main(void) {
    argument = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    strcpy((char *)argument, "good");
    pthread_t thread;
    pthread_create(&thread, NULL, rewrite, NULL);
    pthread_create(&thread, NULL, relink, NULL);
    for (int round = 0; round < 1500; round++) {
        const char *name = round & 1 ? path : "link";
        int file = open(name, O_WRONLY | O_CREAT | O_APPEND, 0644);
        if (file >= 0 && (write(file, "x", 1) != 1 || close(file) != 0)) return 1;
        chmod(name, 0600);
        if (round % 8 == 0) {
            if (fork() == 0) _exit(execl("./tool", "tool", argument, NULL));
            wait(NULL);
        }
    }
    return 0;
}
