# Rolls a bundle out, with each node's certificate and pose: ansible-playbook -i inventory.yml playbook.yml
- name: Let receipts and incidents through the site's broker
  hosts: broker
  become: true
  gather_facts: false
  vars:
    shipped: "{{ lookup('file', playbook_dir + '/acl').splitlines() }}"
  tasks:
    # Lines are added and the file is not replaced, because it may block stolen boxes.
    - name: Add the rules for `requests` and `@centre` to the ACL
      ansible.builtin.lineinfile:
        path: /etc/mosquitto/acl
        line: "{{ item }}"
        insertafter: ^user centre$
      loop: "{{ shipped | select('match', '(pattern|topic) .*/(requests|@centre/#)$') | list }}"
      notify: Reload the broker
  handlers:
    - name: Reload the broker
      ansible.builtin.command:
        cmd: systemctl reload mosquitto
        removes: /run/systemd/system # only where systemd runs

# Before the nodes, because a console understands older nodes.
- name: Install the console
  hosts: console
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars:
    ansible_pipelining: true
    etc: /etc/drone-edge-console
    cache: /var/cache/drone-edge-console
    https_port: "{{ console_port | default(8443) }}"
    # The files that may be left out, by the option that takes each.
    optional:
      notify-file: "{{ console_notify_file | default('', true) }}"
      plan: "{{ console_plan | default('', true) }}"
    given: "{{ optional | dict2items | selectattr('value') | map(attribute='key') | list }}"
    options: >-
      --broker {{ console_broker | quote }} --port {{ https_port }}
      {% for name in given %}--{{ name }} {{ etc }}/{{ name }} {% endfor %}{{ console_options | default('', true) }}

  tasks:
    - name: Refuse plain passwords, which the console could not replace there
      ansible.builtin.assert:
        that: lookup('file', [inventory_dir, console_users] | path_join) is not search(plain, multiline=true)
        fail_msg: "{{ console_users }} has a plain password; `drone-edge add-user` hashes all that the file has"
        quiet: true
      vars:
        plain: '^[^#:\n]+:(?!\s*\$argon2)'

    - name: Make the console's user
      ansible.builtin.command: systemd-sysusers --inline 'u drone-edge-console - "drone-edge console" /var/lib/drone-edge-console'
      register: sysusers
      changed_when: sysusers.stderr != ''

    - name: Make the folders
      ansible.builtin.file: {path: "{{ item }}", state: directory, group: drone-edge-console, mode: "0750"}
      loop: ["{{ etc }}", "{{ cache }}"]

    - name: Copy the certificates, the users and the optional files
      ansible.builtin.copy:
        src: "{{ [inventory_dir, item.value] | path_join }}"
        dest: "{{ etc }}/{{ item.key }}"
        group: drone-edge-console
        mode: "0640"
      loop: "{{ required | combine(optional) | dict2items | selectattr('value') | list }}"
      vars:
        required:
          users: "{{ console_users }}"
          ca.crt: "{{ certificates }}/ca.crt"
          centre.crt: "{{ certificates }}/centre.crt"
          centre.key: "{{ certificates }}/centre.key"
          https.crt: "{{ certificates }}/https.crt"
          https.key: "{{ certificates }}/https.key"
      diff: false

    - name: Delete the optional files that are no longer given
      ansible.builtin.file: {path: "{{ etc }}/{{ item }}", state: absent}
      loop: "{{ optional | reject('in', given) | list }}"

    - name: Write the options
      ansible.builtin.copy:
        content: "OPTIONS={{ options | trim | to_json(ensure_ascii=false) }}\n"
        dest: "{{ etc }}/options"
        group: drone-edge-console
        mode: "0640"

    - name: Copy the console's bundle
      ansible.builtin.copy:
        src: "{{ [inventory_dir, console_bundle] | path_join }}"
        dest: "{{ cache }}/bundle.tar"
        mode: "0600"

    - name: Install it, and start it if anything is new
      ansible.builtin.shell:
        cmd: |
          set -e
          trap 'rm -rf unpacked' EXIT
          mkdir -p unpacked
          tar -xf bundle.tar -C unpacked --strip-components=1
          unpacked/install.sh --console
        chdir: "{{ cache }}"
      register: installer
      changed_when: "'unchanged:' not in installer.stdout"

    - name: Check its page and its broker
      ansible.builtin.command:
        argv:
          - /opt/drone-edge-console/current/bin/python
          - -Im
          - drone_edge.fleet.console
          - https://{{ console_address }}:{{ https_port }}
          - "{{ console_broker }}"
          - "{{ etc }}"
      changed_when: false

- name: Roll out drone-edge
  hosts: nodes
  become: true
  gather_facts: false
  # One box first, then five at a time. A failure stops the rest.
  serial: [1, 5]
  max_fail_percentage: 0
  vars:
    ansible_pipelining: true
    tls: /etc/drone-edge/tls
    cache: /var/cache/drone-edge
    issued: "{{ [inventory_dir, certificates] | path_join }}"
    identity:
      node: "{{ inventory_hostname }}"
      broker_ca: "{{ tls }}/ca.crt"
      broker_cert: "{{ tls }}/node.crt"
      broker_key: "{{ tls }}/node.key"

  # First, because a box with the wrong date rejects the broker's certificate.
  pre_tasks:
    - name: Make the folders
      ansible.builtin.file: {path: "{{ item }}", state: directory, mode: "0755"}
      loop: [/etc/systemd/timesyncd.conf.d, "{{ tls }}", "{{ cache }}"]

    - name: Name the site's time server
      ansible.builtin.copy:
        content: "[Time]\nNTP={{ time_server }}\n"
        dest: /etc/systemd/timesyncd.conf.d/drone-edge.conf
        mode: "0644"
      when: time_server is defined
      notify: Ask the time

  tasks:
    - name: Make the group that may read the key
      ansible.builtin.group: {name: drone-edge, system: true}

    - name: Copy the node's certificate
      ansible.builtin.copy:
        src: "{{ issued }}/{{ item.from }}"
        dest: "{{ tls }}/{{ item.to }}"
        group: drone-edge
        mode: "0640"
      loop:
        - {from: ca.crt, to: ca.crt}
        - {from: "{{ inventory_hostname }}.crt", to: node.crt}
        - {from: "{{ inventory_hostname }}.key", to: node.key}
      diff: false

    - name: Copy the bundle
      ansible.builtin.copy:
        src: "{{ [inventory_dir, bundle] | path_join }}"
        dest: "{{ cache }}/bundle.tar"
        mode: "0600"

    - name: Install it, with the node's settings
      ansible.builtin.shell:
        cmd: |
          set -e
          umask 077
          trap 'rm -rf unpacked' EXIT
          mkdir -p unpacked
          cat >unpacked/node.json
          tar -xf bundle.tar -C unpacked --strip-components=1
          unpacked/install.sh --node unpacked/node.json
        chdir: "{{ cache }}"
        stdin: "{{ ({'remote': remote} if remote is defined else {}) | combine(settings | default({}), identity) | to_json }}"
      register: installer
      changed_when: "'unchanged:' not in installer.stdout"

    - name: Check the box
      ansible.builtin.command: /usr/local/bin/drone-edge doctor
      changed_when: false

  handlers:
    - name: Ask the time
      ansible.builtin.command:
        cmd: systemctl restart systemd-timesyncd
        removes: /run/systemd/system # only where systemd runs
