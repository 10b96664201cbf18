# No model lists results or weights: none has been trained on a whole benchmark here.
Collections:
  - Name: SA-CT
    README: configs/README.md
    Paper: {Title: "On the Importance of Spatial Relations for Few-shot Action Recognition", URL: "https://arxiv.org/abs/2308.07119"}
  - Name: TRX
    README: configs/README.md
    Paper: {Title: "Temporal-Relational CrossTransformers for Few-Shot Action Recognition", URL: "https://arxiv.org/abs/2101.06184"}
  - Name: STRM
    README: configs/README.md
    Paper: {Title: "Spatio-temporal Relation Modeling for Few-shot Action Recognition", URL: "https://arxiv.org/abs/2112.05132"}
  - Name: PN-FSAR
    README: configs/README.md
  - Name: OTAM
    README: configs/README.md
  - Name: Bi-MHM
    README: configs/README.md
  - Name: Motion ridge
    README: configs/README.md
  - Name: Cue ridge
    README: configs/README.md
  - Name: HyRSM
    README: configs/README.md
  - Name: MoLo
    README: configs/README.md
    Paper: {Title: "Motion-augmented Long-short Contrastive Learning for Few-shot Action Recognition", URL: "https://arxiv.org/abs/2304.00946"}
  - Name: CLIP-FSAR
    README: configs/README.md
    Paper: {Title: "CLIP-guided Prototype Modulating for Few-shot Action Recognition", URL: "https://arxiv.org/abs/2303.02982"}
  - Name: D2ST-Adapter
    README: configs/README.md
  - Name: TEAM
    README: configs/README.md
Models:
  - {Name: bimhm_r50_ucf_5w5s, Config: configs/bimhm_r50_ucf_5w5s.py, In Collection: Bi-MHM, Modality: RGB, Results: []}
  - {Name: clipfsar_clip_ssv2_5w5s, Config: configs/clipfsar_clip_ssv2_5w5s.py, In Collection: CLIP-FSAR, Modality: RGB, Results: []}
  - {Name: clipfsar_clip_ucf_5w5s, Config: configs/clipfsar_clip_ucf_5w5s.py, In Collection: CLIP-FSAR, Modality: RGB, Results: []}
  - {Name: d2st_r50_ssv2_5w5s, Config: configs/d2st_r50_ssv2_5w5s.py, In Collection: D2ST-Adapter, Modality: RGB, Results: []}
  - {Name: d2st_r50_ucf_5w5s, Config: configs/d2st_r50_ucf_5w5s.py, In Collection: D2ST-Adapter, Modality: RGB, Results: []}
  - {Name: d2st_vitbclip_ssv2_5w5s, Config: configs/d2st_vitbclip_ssv2_5w5s.py, In Collection: D2ST-Adapter, Modality: RGB, Results: []}
  - {Name: d2st_vitbclip_ucf_5w5s, Config: configs/d2st_vitbclip_ucf_5w5s.py, In Collection: D2ST-Adapter, Modality: RGB, Results: []}
  - {Name: hyrsm_r50_ssv2_5w1s, Config: configs/hyrsm_r50_ssv2_5w1s.py, In Collection: HyRSM, Modality: RGB, Results: []}
  - {Name: hyrsm_r50_ssv2_5w5s, Config: configs/hyrsm_r50_ssv2_5w5s.py, In Collection: HyRSM, Modality: RGB, Results: []}
  - {Name: hyrsm_r50_ucf_5w1s, Config: configs/hyrsm_r50_ucf_5w1s.py, In Collection: HyRSM, Modality: RGB, Results: []}
  - {Name: hyrsm_r50_ucf_5w5s, Config: configs/hyrsm_r50_ucf_5w5s.py, In Collection: HyRSM, Modality: RGB, Results: []}
  - {Name: molo_r50_ssv2_5w5s, Config: configs/molo_r50_ssv2_5w5s.py, In Collection: MoLo, Modality: RGB, Results: []}
  - {Name: molo_r50_ucf_5w5s, Config: configs/molo_r50_ucf_5w5s.py, In Collection: MoLo, Modality: RGB, Results: []}
  - {Name: otam_clip_ssv2_5w5s, Config: configs/otam_clip_ssv2_5w5s.py, In Collection: OTAM, Modality: RGB, Results: []}
  - {Name: otam_clip_ucf_5w5s, Config: configs/otam_clip_ucf_5w5s.py, In Collection: OTAM, Modality: RGB, Results: []}
  - {Name: otam_r50_ucf_5w5s, Config: configs/otam_r50_ucf_5w5s.py, In Collection: OTAM, Modality: RGB, Results: []}
  - {Name: pn_dinov2s_custom_5w5s, Config: configs/pn_dinov2s_custom_5w5s.py, In Collection: PN-FSAR, Modality: RGB, Results: []}
  - {Name: pn_dinov2s_ucf_5w5s, Config: configs/pn_dinov2s_ucf_5w5s.py, In Collection: PN-FSAR, Modality: RGB, Results: []}
  - {Name: pn_r50_ucf_5w5s, Config: configs/pn_r50_ucf_5w5s.py, In Collection: PN-FSAR, Modality: RGB, Results: []}
  - {Name: cues_dinov2s_custom_5w5s, Config: configs/cues_dinov2s_custom_5w5s.py, In Collection: Cue ridge, Modality: RGB, Results: []}
  - {Name: cues_xclip_custom_5w5s, Config: configs/cues_xclip_custom_5w5s.py, In Collection: Cue ridge, Modality: RGB, Results: []}
  - {Name: ridge_dinov2s_custom_5w5s, Config: configs/ridge_dinov2s_custom_5w5s.py, In Collection: Motion ridge, Modality: RGB, Results: []}
  - {Name: ridge_dinov2s_ucf_5w5s, Config: configs/ridge_dinov2s_ucf_5w5s.py, In Collection: Motion ridge, Modality: RGB, Results: []}
  - {Name: sact-allframes_r50_ucf_5w5s, Config: configs/sact-allframes_r50_ucf_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact-d2st_vitbclip_ucf_5w5s, Config: configs/sact-d2st_vitbclip_ucf_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact-framemean_r50_ucf_5w5s, Config: configs/sact-framemean_r50_ucf_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact-nocpe_r50_ucf_5w5s, Config: configs/sact-nocpe_r50_ucf_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact-notmixer_r50_ucf_5w5s, Config: configs/sact-notmixer_r50_ucf_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_dinov2s_ucf_5w5s, Config: configs/sact_dinov2s_ucf_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_custom_5w5s, Config: configs/sact_r50_custom_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_hmdb_5w1s, Config: configs/sact_r50_hmdb_5w1s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_hmdb_5w5s, Config: configs/sact_r50_hmdb_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_kinetics_5w1s, Config: configs/sact_r50_kinetics_5w1s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_kinetics_5w5s, Config: configs/sact_r50_kinetics_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_ssv2_5w1s, Config: configs/sact_r50_ssv2_5w1s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_ssv2_5w5s, Config: configs/sact_r50_ssv2_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_ssv2small_5w1s, Config: configs/sact_r50_ssv2small_5w1s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_ssv2small_5w5s, Config: configs/sact_r50_ssv2small_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_ucf_5w1s, Config: configs/sact_r50_ucf_5w1s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_r50_ucf_5w5s, Config: configs/sact_r50_ucf_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_tiny_demo_5w5s, Config: configs/sact_tiny_demo_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_vitb_hmdb_5w5s, Config: configs/sact_vitb_hmdb_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_vitb_kinetics_5w5s, Config: configs/sact_vitb_kinetics_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_vitb_ssv2_5w5s, Config: configs/sact_vitb_ssv2_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_vitb_ssv2small_5w5s, Config: configs/sact_vitb_ssv2small_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: sact_vitb_ucf_5w5s, Config: configs/sact_vitb_ucf_5w5s.py, In Collection: SA-CT, Modality: RGB, Results: []}
  - {Name: strm_r50_ucf_5w5s, Config: configs/strm_r50_ucf_5w5s.py, In Collection: STRM, Modality: RGB, Results: []}
  - {Name: team_r50_ucf_5w5s, Config: configs/team_r50_ucf_5w5s.py, In Collection: TEAM, Modality: RGB, Results: []}
  - {Name: team_vitb_ucf_5w5s, Config: configs/team_vitb_ucf_5w5s.py, In Collection: TEAM, Modality: RGB, Results: []}
  - {Name: trx_r50_ucf_5w5s, Config: configs/trx_r50_ucf_5w5s.py, In Collection: TRX, Modality: RGB, Results: []}
