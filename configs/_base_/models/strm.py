# STRM: TRX on enriched frames, plus a query-class similarity.
model = dict(type="FewShotRecognizer", neck=None, head=dict(type="STRMHead"))
