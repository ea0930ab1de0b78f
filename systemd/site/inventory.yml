# The site's boxes. Paths are relative to this file.
broker:
  hosts:
    # The playbook keeps this server's ACL up to date. Leave it out if you do that yourself.
    site-server:
      ansible_host: 10.0.0.2
      ansible_user: admin
console:
  hosts:
    # The machine that serves the operators' page. Leave this group out if you run the console yourself.
    site-server:
      certificates: certificates
      console_bundle: drone-edge-console.tar
      console_broker: mqtts://10.0.0.2
      console_address: 10.0.0.2 # as in its certificate: operators open https://10.0.0.2:8443
      console_users: users # the file that `drone-edge add-user` fills
      # console_port: 8443
      # console_notify_file: notify.txt
      # console_plan: site.geojson
      # console_options: --keep-days 30 --video-gb 50
nodes:
  vars:
    ansible_user: admin
    bundle: drone-edge-bundle.tar
    certificates: certificates # the folder that certify.sh fills
    time_server: 10.0.0.2
    remote: setup # lets the console show and set up the cameras; "view" or "off" allow less
  hosts:
    # The name here is the node's name, and that of its certificate. The first box is tried alone.
    north-3:
      ansible_host: 10.0.0.13
      # These override the site's config.
      settings:
        cameras:
          cam0:
            pose:
              latitude_deg: 56.6911
              longitude_deg: 12.8202
              altitude_m: 36
              heading_deg: 40
              tilt_deg: 15
              field_of_view_deg: 60
