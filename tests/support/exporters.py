"""A stand-in Prometheus exporter, and made-up pages for it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def dcgm(gpu=0, uuid="GPU-aa", extra="", **figures):
    figures = {"GPU_TEMP": 61, "SM_CLOCK": 1900, "FB_USED": 6144, "FB_FREE": 18432} | figures
    labels = f'gpu="{gpu}",UUID="{uuid}",modelName="NVIDIA L4"{extra}'
    return "".join(f"# HELP DCGM_FI_DEV_{k} x\nDCGM_FI_DEV_{k}{{{labels}}} {value}\n" for k, value in figures.items())


def node(t=100, idle=50, throttles=7):
    return f"""node_time_seconds {t}
node_cpu_seconds_total{{cpu="0",mode="idle"}} {idle}
node_cpu_seconds_total{{cpu="0",mode="user"}} {t}
node_cpu_seconds_total{{cpu="1",mode="idle"}} 0
node_cpu_package_throttles_total{{package="0"}} {throttles}
node_cpu_scaling_frequency_hertz{{cpu="0"}} 3.1e+09
node_hwmon_chip_names{{chip="disk",chip_name="nvme"}} 1
node_hwmon_chip_names{{chip="pkg",chip_name="coretemp"}} 1
node_hwmon_temp_celsius{{chip="disk",sensor="temp1"}} 99
node_hwmon_temp_celsius{{chip="pkg",sensor="temp1"}} 72
node_memory_MemAvailable_bytes {48 * 2**30}
node_memory_MemTotal_bytes {64 * 2**30}
node_scrape_collector_success{{collector="cpu"}} 1
node_scrape_collector_success{{collector="zfs"}} 1
"""


class StandIn(ThreadingHTTPServer):
    """`page` is its text, or a function that is handed the request and writes the whole answer."""

    def __init__(self, page):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.page, self.requests, self.closing = page, [], threading.Event()
        self.name = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.name}/metrics"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        if callable(page := self.server.page):
            page(self)
        else:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + page.encode())
