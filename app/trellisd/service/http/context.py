"""The names under which `modelling` imports these."""

from trellisd.service.http.call import AdmittedCall, CallContext

Context = CallContext
Plan = AdmittedCall
