// A client and a set of servers for the tests of the network.
//
//	peer get URL TOKEN   fetches with HTTP/2 if it can, and ignores any proxy
//	peer serve DIR       serves on the ports that serve() lists, and logs each request to DIR/log
package main

import (
	"compress/gzip"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	return value
}

func get(url string, token string) {
	request := must(http.NewRequest("GET", url, nil))
	request.Header.Set("Authorization", "Bearer "+token)
	transport := &http.Transport{ForceAttemptHTTP2: true}
	reply := must(transport.RoundTrip(request))
	body := must(io.ReadAll(reply.Body))
	fmt.Println(reply.Proto, string(body), reply.Trailer.Get("X-Trailer"))
}

type site struct {
	log   *os.File
	token string
	next  chan bool
}

func (s site) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	login := request.Header.Get("Authorization")
	_, password, _ := request.BasicAuth()
	fmt.Fprintln(s.log, request.Method, request.Host, request.RequestURI, login, password)
	flush := reply.(http.Flusher).Flush
	switch request.URL.Path {
	case "/whoami":
		if login == "Bearer "+s.token || password == s.token {
			fmt.Fprint(reply, "welcome")
		} else {
			reply.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			reply.WriteHeader(401)
			fmt.Fprint(reply, "stranger")
		}
	case "/echo":
		reply.Header().Set("X-Seen", login)
		reply.Header().Set("Trailer", "X-Trailer")
		var body io.Writer = reply
		if strings.Contains(request.Header.Get("Accept-Encoding"), "gzip") || request.URL.RawQuery == "gzip" {
			reply.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(reply)
			defer packer.Close()
			body = packer
		}
		for _, letter := range []byte(login) {
			body.Write([]byte{letter})
			flush()
			time.Sleep(time.Millisecond)
		}
		reply.Header().Set("X-Trailer", login)
	case "/stream":
		fmt.Fprintln(reply, "first")
		flush()
		<-s.next
		fmt.Fprintln(reply, "second")
	case "/next":
		s.next <- true
	case "/upload":
		sum := sha256.New()
		io.Copy(sum, request.Body)
		fmt.Fprintf(reply, "%x  -\n", sum.Sum(nil))
	case "/socket":
		connection, _, _ := reply.(http.Hijacker).Hijack()
		defer connection.Close()
		fmt.Fprint(connection, "HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n")
		fmt.Fprintf(connection, "%s [%s]\n", login, request.Header.Get("Sec-WebSocket-Extensions"))
		io.Copy(connection, connection)
	default:
		io.Copy(s.log, request.Body)
		fmt.Fprint(reply, "done")
	}
}

func each(listener net.Listener, answer func(net.Conn)) {
	for {
		go answer(must(listener.Accept()))
	}
}

// It speaks first, reads slowly to the end, and only then says how much that was.
func count(connection net.Conn) {
	defer connection.Close()
	fmt.Fprintln(connection, "ready")
	time.Sleep(200 * time.Millisecond)
	bytes, _ := io.Copy(io.Discard, connection)
	fmt.Fprintln(connection, bytes)
}

func serve(dir string) {
	log := must(os.OpenFile(dir+"/log", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644))
	handler := site{log, string(must(os.ReadFile(dir + "/token"))), make(chan bool)}
	listen := func(port string) net.Listener { return must(net.Listen("tcp", ":"+port)) }
	good := must(tls.LoadX509KeyPair(dir+"/cert.pem", dir+"/key.pem"))
	go each(listen("7"), count)
	go each(tls.NewListener(listen("8"), &tls.Config{Certificates: []tls.Certificate{good}}), count)
	go http.Serve(listen("80"), handler)
	go http.ServeTLS(listen("443"), handler, dir+"/cert.pem", dir+"/key.pem")
	go each(listen("444"), func(silent net.Conn) { io.Copy(io.Discard, silent) })
	go http.ServeTLS(listen("445"), handler, dir+"/forged.pem", dir+"/forged.key")
	queries := must(net.ListenPacket("udp", ":53"))
	// Last, so that it shows that all are up.
	go each(listen("9"), func(connection net.Conn) { connection.Close() })
	for query := make([]byte, 512); ; {
		length, _, _ := queries.ReadFrom(query)
		fmt.Fprintf(log, "QUERY %q\n", query[:length])
	}
}

func main() {
	if os.Args[1] == "get" {
		get(os.Args[2], os.Args[3])
	} else {
		serve(os.Args[2])
	}
}
