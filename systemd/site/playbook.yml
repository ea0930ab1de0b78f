# Rolls a bundle out, with each node's certificate and pose: ansible-playbook -i inventory.yml playbook.yml
- name: Let receipts through the site's broker
  hosts: broker
  become: true
  gather_facts: false
  vars:
    shipped: "{{ lookup('file', playbook_dir + '/acl').splitlines() }}"
  tasks:
    # Lines are added and the file is not replaced, because it may block stolen boxes.
    - name: Add the rules for `requests` to the ACL
      ansible.builtin.lineinfile:
        path: /etc/mosquitto/acl
        line: "{{ item }}"
        insertafter: ^user centre$
      loop: "{{ shipped | select('match', '(pattern|topic) .*/requests$') | list }}"
      notify: Reload the broker
  handlers:
    - name: Reload the broker
      ansible.builtin.command:
        cmd: systemctl reload mosquitto
        removes: /run/systemd/system # only where systemd runs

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
        stdin: "{{ settings | default({}) | combine(identity) | to_json }}"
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
