import socket

from caulk.runtime.sockets import listen


def test_an_answer_is_sent_without_waiting_for_an_acknowledgement():
    with listen("127.0.0.1:0", "--webhook-address") as listening, socket.create_connection(listening.getsockname()):
        accepted, _ = listening.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
