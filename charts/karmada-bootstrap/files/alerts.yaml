groups:
  - name: karmada-bootstrap
    rules:
      - alert: KarmadaMemberNotReady
        expr: karmada_bootstrap_member_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The member {{ $labels.member }} is not Ready.
          description: karmada-bootstrap doctor --cluster-name {{ $labels.member }} says why.
      - alert: KarmadaMemberHeartbeatLate
        # A member that is not Ready has the alert above.
        expr: karmada_bootstrap_member_heartbeat_age_seconds > 120 and karmada_bootstrap_member_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The member {{ $labels.member }} is Ready, and its last heartbeat is old.
          description: Either karmada-controller-manager is down, or the member's clock is behind.
      - alert: KarmadaMemberCertificateExpiring
        expr: karmada_bootstrap_member_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate of the member {{ $labels.member }} expires within three weeks.
          description: karmada-bootstrap enroll {{ $labels.member }} renews it.
      - alert: KarmadaCAExpiring
        expr: karmada_bootstrap_nearest_expiry_timestamp_seconds{certificate="ca"} - time() < 60 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A published CA expires within 60 days.
      - alert: KarmadaBootstrapFailing
        expr: karmada_bootstrap_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller cannot keep the bootstrap objects right.
          description: Its Events and its log say why.
