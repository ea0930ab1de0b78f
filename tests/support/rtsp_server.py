"""An H.264 or JPEG camera on loopback: PORT USER PASSWORD PAYLOADER."""

import sys

import gi

gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

Gst.init([])
port, user, password, payloader = sys.argv[1:]
factory = GstRtspServer.RTSPMediaFactory()
video = f"videotestsrc is-live=true ! video/x-raw,format=I420,width=320,height=240 ! {payloader} name=pay0 pt=96"
factory.set_launch(f"( {video} audiotestsrc is-live=true ! alawenc ! rtppcmapay name=pay1 )")
rights = "viewer, media.factory.access=(boolean)true, media.factory.construct=(boolean)true"
factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
token.set_string("media.factory.role", "viewer")
auth.add_basic(auth.make_basic(user, password), token)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
server.get_mount_points().add_factory("/cam", factory)
server.attach(None)
print("ready", flush=True)
GLib.MainLoop().run()
