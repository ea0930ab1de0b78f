"""Notifications to people, through Apprise: e-mail, SMS, chat and webhooks."""

from drone_edge.centre.notifications.node_watch import NodeWatch
from drone_edge.centre.notifications.notice import Notice
from drone_edge.centre.notifications.notifier import Notifier, TargetState
from drone_edge.centre.notifications.targets import Target, read_targets

__all__ = ["NodeWatch", "Notice", "Notifier", "Target", "TargetState", "read_targets"]
