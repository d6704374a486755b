"""FLAC, MP3, Ogg, M4A, video and the rest through FFmpeg, which reads to the true end whatever a header says."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from pathlib import Path

import av
import numpy as np

from mtda_sb.data.audio.channels import to_float

# FFmpeg also opens playlists, which name other files and hosts. Only these containers are allowed.
CONTAINERS = "aac,ac3,amr,ape,asf,avi,eac3,flac,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,tta,wav,wv"
STATE_THEIR_LENGTH = ("flac", "mov", "wv", "ape", "tta")  # the others estimate it
SEEK_BY_BYTE = ("mp3", "aac")  # by time, FFmpeg would scan these from the start
SEEK_POINT_SECONDS = 0.25
# Packets to decode before the first that counts. MP3 keeps bits in earlier ones, and GSM predicts from its past.
WARM_UP_PACKETS = {"mp3float": 24, "gsm_ms": 100, "opus": 25, "aac": 4}
MOST_LOST_SECONDS = 0.5  # of an MP3, in which a tag between two parts spoils a frame
BLOCK_SAMPLES = 2**16
LONGEST_OGG_PAGE = 65307


class CompressedDecoder:
    """Times in these containers are not exact enough to seek by. So `blocks` notes `seek_points`, each a packet's
    first sample, byte position and time stamp, and `read` seeks near one and then counts samples from that packet.
    """

    errors = (av.FFmpegError, ValueError)

    def __init__(self, path: Path, ignore_length: bool = False) -> None:
        self._path = path
        self._options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
        if ignore_length:
            self._options |= {"ignore_length": "1", "probesize": "32"}
        self._open()
        codec = self._stream.codec_context
        self.sample_rate, self.channels = codec.sample_rate, codec.channels
        self.seek_points: list[tuple[int, int, int]] = []
        self._hash = hashlib.sha256() if codec.codec.lossy and not codec.codec.lossless else None
        self._lost_samples = 0

    def _open(self) -> None:
        location = f"file:{os.fspath(self._path)}"
        self._container = av.open(location, container_options=self._options, metadata_errors="ignore")
        self._kind = self._container.format.name.partition(",")[0]
        stream = self._container.streams.best("audio")
        if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
            self._container.close()
            raise ValueError("it has no sound track")
        self._stream = stream
        stream.codec_context.thread_count = 1  # so that each packet gives its own samples at once
        if self._kind == "flac":
            stream.codec_context.options = {"err_detect": "crccheck+explode"}

    @property
    def packet_digest(self) -> str | None:
        """For a lossy codec, whose samples differ in their last bits between processors and FFmpeg's versions."""
        return self._hash.hexdigest() if self._hash else None

    @property
    def promised_seconds(self) -> float:
        stream = self._stream
        has_xing_header = self._kind == "mp3" and bool(stream.start_time)
        if stream.duration and stream.time_base and (self._kind in STATE_THEIR_LENGTH or has_xing_header):
            return float(stream.duration * stream.time_base)
        return 0.0

    @property
    def lacks_its_end(self) -> bool:
        """An Ogg file states no length, but flags its last page."""
        if self._kind != "ogg":
            return False
        with self._path.open("rb") as file:
            file.seek(max(file.seek(0, 2) - LONGEST_OGG_PAGE, 0))
            page = file.read().rpartition(b"OggS\0")[2]
        return len(page) < 22 or not page[0] & 4 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]])

    def blocks(self) -> Iterator[np.ndarray]:
        parts: list[np.ndarray] = []
        decoded = handed_over = 0
        previous_position, previous_stamp, chained = None, -math.inf, False
        next_point = spacing = SEEK_POINT_SECONDS * self.sample_rate
        packets_since_point, warm_up = 0, WARM_UP_PACKETS.get(self._stream.codec_context.name, 2)
        for packet, samples in self._decode(self._container.demux(self._stream)):
            due = decoded >= next_point and packets_since_point >= warm_up
            if due and packet.pos is not None and packet.pos != previous_position and packet.pts is not None:
                self.seek_points.append((decoded, packet.pos, packet.pts))
                next_point, packets_since_point = decoded + spacing, 0
            previous_position = packet.pos
            if packet.pts is not None:
                chained = chained or packet.pts < previous_stamp - self.sample_rate / 2 and self._kind == "ogg"
                previous_stamp = packet.pts
            packets_since_point += 1
            if self._hash and packet.size:
                self._hash.update(packet)
            parts += samples
            decoded += sum(map(len, samples))
            if decoded - handed_over >= BLOCK_SAMPLES:
                yield to_float(np.concatenate(parts))
                parts, handed_over = [], decoded
        if parts:
            yield to_float(np.concatenate(parts))
        if chained:  # times start again in each part, so a seek could land in any
            self.seek_points = []

    def read(self, first: int, count: int, seek_points: np.ndarray) -> np.ndarray:
        point = int(np.searchsorted(seek_points[:, 0], first, "right")) - 1
        if point > 0:
            _, position, stamp = seek_points[point - 1].tolist()  # the stretch before warms the decoder up
            start, wanted_position, _ = seek_points[point].tolist()
            by_byte = self._kind in SEEK_BY_BYTE
            self._container.seek(position if by_byte else stamp, stream=self._stream, unsupported_byte_offset=by_byte)
            packets = dropwhile(lambda packet: (packet.pos or 0) < position, self._container.demux(self._stream))
            decoded = dropwhile(lambda each: (each[0].pos or 0) < wanted_position, self._decode(packets))
            packet, samples = next(decoded, (None, []))
            if packet is not None and packet.pos == wanted_position:
                return self._take(samples, decoded, first - start, count)
            self.close()  # the seek has passed that packet, so count from the start
            self._open()
        return self._take([], self._decode(self._container.demux(self._stream)), first, count)

    def _take(
        self, parts: list[np.ndarray], decoded: Iterable[tuple[av.Packet, list[np.ndarray]]], skip: int, count: int
    ) -> np.ndarray:
        length = sum(map(len, parts))
        for _, samples in decoded:
            if length <= skip:
                parts, skip, length = [], skip - length, 0
            parts += samples
            length += sum(map(len, samples))
            if length >= skip + count:
                break
        return to_float(np.concatenate(parts)[skip : skip + count]) if parts else np.zeros((0, self.channels), "f")

    def _decode(self, packets: Iterable[av.Packet]) -> Iterator[tuple[av.Packet, list[np.ndarray]]]:
        """Each packet with its [samples, channels]. One that is damaged is an error only if others follow it."""
        damage = None
        for packet in packets:
            if damage is not None and packet.size:
                raise damage
            try:
                yield packet, [self._samples(frame) for frame in self._stream.decode(packet)]
            except av.InvalidDataError as error:
                lost = round((packet.duration or 0) * (packet.time_base or 0) * self.sample_rate)
                self._lost_samples += lost
                is_mp3 = self._stream.codec_context.name.startswith("mp3")
                if is_mp3 and self._lost_samples <= MOST_LOST_SECONDS * self.sample_rate:
                    yield packet, [np.zeros((lost, self.channels), np.float32)]
                else:
                    damage = error

    def _samples(self, frame: av.AudioFrame) -> np.ndarray:
        if (frame.sample_rate, frame.layout.nb_channels) != (self.sample_rate, self.channels):
            raise ValueError("its sample rate or its number of channels changes midway")
        samples = frame.to_ndarray()
        return samples.T if frame.format.is_planar else samples.reshape(-1, self.channels)

    def close(self) -> None:
        self._container.close()
