#!/usr/bin/python3
"""The ends of the connections that the tests of private networks make."""

import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Callable

PORT = 29500


def in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()


def serve(name: str) -> None:
    """Answers with NAME, the host's name and the caller's address, and notes UDP in NAME.heard."""
    streams = socket.create_server(("", PORT))
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("", PORT))

    def answer() -> None:
        while True:
            connection, (caller, _) = streams.accept()
            with connection:
                while connection.recv(1 << 16):
                    pass
                connection.sendall(f"{name} {socket.gethostname()} {caller}".encode())

    def note() -> None:
        while True:
            text = datagrams.recv(100)
            with open(f"{name}.heard", "ab") as heard:
                heard.write(text.strip() + b"\n")

    in_background(answer)
    in_background(note)
    os.system(f"./gate {name}")


def ask(host: str, patience: str = "100", size: str = "0") -> None:
    """Sends SIZE bytes, and prints the answer."""
    try:
        with socket.create_connection((host, PORT), float(patience)) as connection:
            connection.sendall(bytes(int(size)))
            connection.shutdown(socket.SHUT_WR)
            print(connection.recv(100).decode())
    except OSError:
        print("unreachable")


def shout(host: str, text: str) -> None:
    """Over UDP, in fragments."""
    with contextlib.suppress(PermissionError):
        socket.socket(type=socket.SOCK_DGRAM).sendto(text.ljust(4000).encode(), (host, PORT))


def knock(host: str) -> None:
    """At a closed UDP port, which only an ICMP error answers."""
    caller = socket.socket(type=socket.SOCK_DGRAM)
    caller.connect((host, PORT + 1))
    caller.send(b"hello")
    try:
        caller.recv(1)
    except ConnectionRefusedError:
        print("refused")


def time_sending(hosts: str, size: str) -> None:
    """To each of a comma list, all at once."""
    start = time.monotonic()
    senders = [threading.Thread(target=ask, args=(host, "100", size)) for host in hosts.split(",")]
    for sender in senders:
        sender.start()
    for sender in senders:
        sender.join()
    print(time.monotonic() - start)


def hand_over(size: str) -> None:
    """The second task writes and exits, without waiting to hear that the first has it all."""
    if os.environ["SLURM_PROCID"] == "0":
        print(len(socket.create_server(("", PORT)).accept()[0].makefile("rb").read()))
        return
    while (sender := socket.socket()).connect_ex(("n1", PORT)):
        time.sleep(0.1)
    sender.sendall(bytes(int(size)))


def tunnel(host: str, key: str, source_port: str, text: str) -> None:
    """Sends TEXT to the second node of a job, wrapped as its first node's tunnel would."""
    source, target = bytes([198, 18, 0, 1]), bytes([198, 18, 0, 2])
    udp = PORT.to_bytes(2, "big") * 2 + (8 + len(text)).to_bytes(2, "big") + bytes(2)
    start = b"\x45\0" + (28 + len(text)).to_bytes(2, "big") + bytes(4) + b"\x40\x11"
    checksum = -int.from_bytes(start + source + target, "big") % 0xFFFF
    packet = start + checksum.to_bytes(2, "big") + source + target + udp + text.encode()
    frame = b"\2\0" + target + b"\2\0" + source + b"\x08\0" + packet
    sender = socket.socket(type=socket.SOCK_DGRAM)
    sender.bind(("", int(source_port)))
    with contextlib.suppress(PermissionError):
        sender.sendto(b"\x08\0\0\0" + (int(key) << 11).to_bytes(4, "big") + frame, (host, 297))


def resolver(name: str) -> None:
    """Like systemd-resolved, it hears only loopback. Every name is 192.0.2.7."""
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    streams = socket.socket()
    for listener in datagrams, streams:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        listener.bind(("127.0.0.53", 53))
    streams.listen()

    def reply(query: bytes) -> bytes:
        record = b"\xc0\x0c\0\1\0\1" + bytes(4) + b"\0\4" + bytes([192, 0, 2, 7])
        return query[:2] + b"\x81\x80\0\1\0\1" + bytes(4) + query[12:] + record

    def over_udp() -> None:
        while True:
            query, asker = datagrams.recvfrom(512)
            datagrams.sendto(reply(query), asker)

    def over_tcp() -> None:
        while True:
            with streams.accept()[0] as connection, connection.makefile("rb") as incoming:
                text = reply(incoming.read(int.from_bytes(incoming.read(2), "big")))
                connection.sendall(len(text).to_bytes(2, "big") + text)

    in_background(over_udp)
    in_background(over_tcp)
    os.system(f"./gate {name}")


def look_up(name: str) -> None:
    print(socket.gethostbyname(name))


def own_address(towards: str) -> None:
    """As Ray and Dask find it."""
    probe = socket.socket(type=socket.SOCK_DGRAM)
    probe.connect((towards, 9))
    print(probe.getsockname()[0])


globals()[sys.argv[1]](*sys.argv[2:])
