# Rscript peers.R FOLDER: a line for each fit, with its name, best seconds and log-likelihood.
# The starts are those of tests/public_data.py.
suppressMessages({library(msm); library(depmixS4)})
folder <- commandArgs(TRUE)[1]

report <- function(name, run) {
  seconds <- Inf
  for (turn in 1:3) {
    capture.output(spent <- system.time(fitted <- suppressWarnings(run())))
    seconds <- min(seconds, spent[["elapsed"]])
  }
  cat(name, seconds, format(as.numeric(logLik(fitted)), digits = 10), "\n")
}

cav <- read.csv(file.path(folder, "cav.csv"))
rates <- rbind(c(0, .25, 0, .25), c(.166, 0, .166, .166), c(0, .25, 0, .25), 0)
report("cav", function() msm(state ~ years, patient, cav, qmatrix = rates))
rates <- rbind(c(0, .148, 0, .0171), c(0, 0, .202, .081), c(0, 0, 0, .126), 0)
errors <- rbind(c(0, .1, 0, 0), c(.1, 0, .1, 0), c(0, .1, 0, 0), 0)
report("misread", function() msm(state ~ years, patient, cav, qmatrix = rates, ematrix = errors))

# depmixS4 takes the covariates of a move from the step that it leaves.
speed <- read.csv(file.path(folder, "speed.csv"), stringsAsFactors = TRUE)
speed$pay <- c(speed$pay_before[-1], 0)
model <- depmix(
  list(rt ~ 1, corr ~ 1), speed, nstates = 2, transition = ~pay,
  family = list(gaussian(), multinomial("identity")),
  instart = c(.5, .5), trstart = c(.9, .1, 0, 0, .1, .9, 0, 0),
  respstart = c(5.5, .5, .5, .5, 6.5, .5, .8, .2)
)
report("speed", function() fit(model, emcontrol = em.control(random.start = FALSE)))
