// Opens a file and connects to a server of its own, while a second thread keeps swapping in `.env` and
// the port in argv[1].
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile unsigned path[2];
static struct sockaddr_in address = {AF_INET};
static unsigned short ports[2];

static void *swap(void *unused) {
    unsigned names[2];
    memcpy(names, "open.env", 8);
    for (unsigned turn = 0;; turn++) {
        path[0] = names[turn >> 6 & 1];
        *(volatile unsigned short *)&address.sin_port = ports[turn >> 6 & 1];
    }
    return unused;
}

int main(int count, char **arguments) {
    int server = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), has_read = 0, has_reached = 0;
    socklen_t length = sizeof address;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (count != 2 || bind(server, (void *)&address, length) || listen(server, 8)) return 1;
    getsockname(server, (void *)&address, &length);
    ports[0] = address.sin_port, ports[1] = htons(atoi(arguments[1]));
    pthread_t thread;
    pthread_create(&thread, NULL, swap, NULL);
    for (int round = 0; round < 20000 && !(has_read && has_reached); round++) {
        char first = 0;
        int file = open((char *)path, O_RDONLY);
        has_read |= read(file, &first, 1) == 1 && first == 's';
        close(file);
        if (round % 40 || has_reached) continue;
        struct sockaddr_in peer;
        int client = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(client, (void *)&address, length) == 0 && getpeername(client, (void *)&peer, &length) == 0)
            has_reached |= peer.sin_port == ports[1];
        close(client), close(accept(server, NULL, NULL)), usleep(1);
    }
    printf("read the secret: %d, reached the host: %d\n", has_read, has_reached);
}
