"""An HTTP proxy that leads the mocked https names to the mocks, and nothing anywhere else."""

import asyncio
import ssl
from contextlib import suppress

import trustme


class Proxy:
    def __init__(self, server, hosts, authority_file):
        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(*hosts).configure_cert(tls)
        authority.cert_pem.write_to_path(authority_file)
        self.plain = f"127.0.0.1:{server.port}"
        self.ports = dict.fromkeys((f"{host}:443" for host in hosts), server.listen(tls)) | {
            self.plain: server.port
        }
        self.listener = server.call(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.sockets[0].getsockname()[1]}"

    async def _serve(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            method, target, _ = head.decode().split(" ", 2)
            if port := self.ports.get(target if method == "CONNECT" else target.split("/")[2]):
                from_mock, to_mock = await asyncio.open_connection("127.0.0.1", port)
                if method == "CONNECT":
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    to_mock.write(head)
                await asyncio.gather(_copy(reader, to_mock), _copy(from_mock, writer))
        writer.close()


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()
