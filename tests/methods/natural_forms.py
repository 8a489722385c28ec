"""Published models in their natural form, with the names that their references have."""

NATURAL = {
    "mice": """
        r ~ Exponential(0.001)
        plate g in G { beta[g] ~ Normal(0, 100); let median[g] = (log(2) * exp(-beta[g]))^(1 / r) }
        let veh_control = beta[1] - beta[0]; let test_sub = beta[2] - beta[0]; let pos_control = beta[3] - beta[0]
        plate n in N {
          input group[n] : index[G]
          input died[n] : {0, 1}
          observed t[n] ~ Censored(Weibull(r, exp(-beta[group[n]] / r)), right=1 - died[n])
        }
        query P(r, median, veh_control, test_sub, pos_control)
    """,
    "anes_ordinal": """
        b : real[3] ~ Normal(0, 2)
        c : ordered[6] ~ Normal(0, 5)
        plate n in N { input x[n] : real[3]; observed PID[n] ~ OrderedLogistic(x[n] @ b, c) }
        query P(b, c)
    """,
    "radon_slopes": """
        mu : real[2] ~ Normal(0, 10)
        s : positive[2] ~ HalfNormal(1); sigma ~ HalfNormal(1)
        R : corr[2] ~ LKJ(1)
        let sa = s[0]; let sb = s[1]; let rho = R[0, 1]
        plate j in J { b[j] ~ MvNormal(mu, outer(s, s) * R) }
        plate n in N {
          input county[n] : index[J]
          input floor[n] : real
          observed y[n] ~ Normal(b[county[n]][0] + b[county[n]][1] * floor[n], sigma)
        }
        query P(mu, sa, sb, rho, sigma)
    """,
    "hmm_drive": """
        plate k in 2 { theta[k] : simplex[2] ~ Dirichlet([[4, 2], [2, 4]][k]) }
        phi, lambda : ordered[2] ~ Truncated(Normal([0, 3], 1), low=0)
        plate t in T {
          z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical(theta[z[t-1]])
          observed u[t] ~ Exponential(phi[z[t]])
          observed v[t] ~ Exponential(lambda[z[t]])
        }
        query P(theta, phi, lambda)
    """,
    "kidiq": """
        beta : real[2] ~ Flat()
        sigma ~ HalfCauchy(2.5)
        plate n in N { input mom_iq[n] : real; observed kid_score[n] ~ Normal(beta[0] + beta[1] * mom_iq[n], sigma) }
        query P(beta, sigma)
    """,
    "engel_truncated": """
        beta : real[2] ~ Normal(0, [1000, 10]); sigma ~ HalfNormal(1000)
        plate n in N {
          input income[n] : real
          observed foodexp[n] ~ Truncated(Normal(beta[0] + beta[1] * income[n], sigma), low=500)
        }
        query P(beta, sigma)
    """,
}
