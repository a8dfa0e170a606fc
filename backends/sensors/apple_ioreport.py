"""IOReport, the private library that counts a Mac's energy and time at each clock. This runs in the child process."""

import functools
import re
import time
from ctypes import POINTER, byref, c_int32, c_int64, c_uint64, c_void_p

from backends.sensors.apple_foundation import Foundation, Object
from backends.sensors.apple_readings import Channel, Report
from backends.sensors.native_process import FIRST_SPAN_S, Load, Refused

_CHANNELS = "IOReportChannels"


class _Subscription:
    """The channels of a group whose whole names match a pattern. Those of a subgroup hold states, not one value."""

    def __init__(self, group: str, subgroup: str, pattern: str, load: Load) -> None:
        self._foundation = foundation = Foundation(load)
        self._has_states = bool(subgroup)
        bind = load("IOReport").function
        copy_group = bind("IOReportCopyChannelsInGroup", c_void_p, c_void_p, c_void_p, c_uint64, c_uint64, c_uint64)
        subscribe = bind(
            "IOReportCreateSubscription", c_void_p, c_void_p, c_void_p, POINTER(c_void_p), c_uint64, c_void_p
        )
        self._new_sample = bind("IOReportCreateSamples", c_void_p, c_void_p, c_void_p, c_void_p)
        self._new_difference = bind("IOReportCreateSamplesDelta", c_void_p, c_void_p, c_void_p, c_void_p)
        self._name = bind("IOReportChannelGetChannelName", c_void_p, c_void_p)
        self._unit = bind("IOReportChannelGetUnitLabel", c_void_p, c_void_p)
        self._value = bind("IOReportSimpleGetIntegerValue", c_int64, c_void_p, c_int32)
        self._state_count = bind("IOReportStateGetCount", c_int32, c_void_p)
        self._state_name = bind("IOReportStateGetNameForIndex", c_void_p, c_void_p, c_int32)
        self._state_time = bind("IOReportStateGetResidency", c_int64, c_void_p, c_int32)

        whole_group = copy_group(foundation.string(group), foundation.string(subgroup) if subgroup else None, 0, 0, 0)
        listed = foundation.items(foundation.get(whole_group, _CHANNELS))
        wanted = [channel for channel in listed if re.fullmatch(pattern, foundation.text(self._name(channel)))]
        if not wanted:
            raise Refused(f"IOReport has no such channel in {group}")
        self._channels = foundation.copy_with(whole_group, _CHANNELS, wanted)
        self._subscription = subscribe(None, self._channels, byref(c_void_p()), 0, None)
        if not self._subscription:
            raise Refused("IOReportCreateSubscription failed")
        self._sample, self._sample_t = self._take_sample()
        time.sleep(FIRST_SPAN_S)

    def read(self, pids: list[int]) -> Report:
        foundation, earlier, earlier_t = self._foundation, self._sample, self._sample_t
        self._sample, self._sample_t = self._take_sample()
        with (
            foundation.releasing(earlier),
            foundation.releasing(self._new_difference(earlier, self._sample, None)) as gain,
        ):
            channels = [self._channel(channel) for channel in foundation.items(foundation.get(gain, _CHANNELS))]
        return Report(self._sample_t - earlier_t, channels)

    def _take_sample(self) -> tuple[Object, float]:
        sample = self._new_sample(self._subscription, self._channels, None)
        if not sample:
            raise Refused("IOReportCreateSamples failed")
        return sample, time.monotonic()

    def _channel(self, channel: int) -> Channel:
        text = self._foundation.text
        name, unit = text(self._name(channel)), text(self._unit(channel))
        if not self._has_states:
            return Channel(name, unit, self._value(channel, 0))
        places = range(self._state_count(channel))
        states = [(text(self._state_name(channel, place)), self._state_time(channel, place)) for place in places]
        return Channel(name, unit, states=states)


# Other channels, such as GPU0, count the same energy again.
gpu_energy = functools.partial(_Subscription, "Energy Model", "", "GPU Energy")
gpu_states = functools.partial(_Subscription, "GPU Stats", "GPU Performance States", "GPUPH")
cpu_states = functools.partial(_Subscription, "CPU Stats", "CPU Core Performance States", r"(DIE_\d+_)?PCPU.*")
