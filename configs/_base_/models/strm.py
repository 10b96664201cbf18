# STRM: TRX on enriched frames, plus a query-class similarity.
model = dict(type="FewShotRecognizer", head=dict(type="STRMHead"))
