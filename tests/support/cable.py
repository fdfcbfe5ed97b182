"""A network link that can be cut."""

import contextlib
import socket
import threading


@contextlib.contextmanager
def cable(port, most=None, dead=None):
    """A relay to the server that can be cut, and cuts itself after `most` bytes. Yields its port and the scissors.

    Once the event `dead` is set, it also cuts itself at the next byte.
    """
    ends = []

    def cut():
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def carry(source, sink):
        carried = 0
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and (most is None or carried < most):
                if dead and dead.is_set():
                    break
                sink.sendall(data)
                carried += len(data)
        cut()

    def relay():
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            ends.extend([near, far])
            back = threading.Thread(target=carry, args=(far, near), daemon=True)
            back.start()
            carry(near, far)
            back.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        yield {"port": listener.getsockname()[1], "ssh_options": [f"HostKeyAlias=[127.0.0.1]:{port}"]}, cut
        thread.join()
