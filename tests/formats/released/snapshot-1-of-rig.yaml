version: 1
name: Three cameras, token by token
description: Small enough to click on every pair. Each camera has a control, and its first frame is given.
preset: cosmos3-nano
options: {cosmos_release: 2026-08}
attention: {implementation: multiview, attention_scope: same_view_or_frame}
samples:
  - text: 3
    vision:
      latent: [3, 2, 4]
      fps: 24
      views: 3
      condition_frames: [0]
      context:
        - latent: [3, 2, 4]
      share_temporal_positions: true
variants:
  all views:
    attention: {attention_scope: all_views}
  same view:
    attention: {attention_scope: same_view}
