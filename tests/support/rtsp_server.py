"""H.264 or JPEG cameras on loopback: PORT USER PASSWORD PAYLOADER [QUIRK]."""

import sys

import gi

gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

Gst.init([])
port, user, password, payloader, quirk = sys.argv[1:]
frames = int(quirk.removeprefix("ends after ")) if quirk.startswith("ends after") else -1
source = f"videotestsrc is-live=true num-buffers={frames}"
video = f"{source} ! video/x-raw,format=I420,width=320,height=240 ! {payloader} name=pay0 pt=96"
sound = "audiotestsrc is-live=true ! alawenc ! rtppcmapay name=pay{}"
factory = GstRtspServer.RTSPMediaFactory()
launch = {"": f"{video} {sound.format(1)}", "only sound": sound.format(0)}.get(quirk, video)
if quirk.startswith("plays "):
    launch = f"filesrc location={quirk.removeprefix('plays ')} ! parsebin ! rtph264pay name=pay0 pt=96"
factory.set_launch(f"( {launch} )")
if quirk == "only UDP":
    factory.set_protocols(GstRtsp.RTSPLowerTrans.UDP)
rights = "viewer, media.factory.access=(boolean)true, media.factory.construct=(boolean)true"
factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
token.set_string("media.factory.role", "viewer")
auth.add_basic(auth.make_basic(user, password), token)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_backlog(64)
if quirk != "no login":
    server.set_auth(auth)
for path in ("/cam", "/user=admin&password=My@Secret&channel=1"):
    server.get_mount_points().add_factory(path, factory)
server.attach(None)
print("ready", flush=True)
GLib.MainLoop().run()
